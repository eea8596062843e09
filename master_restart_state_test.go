package main

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"testing"

	"rapira/phpembed"
)

// If this test fails, a running server of the previous version may be unable to restart into this one.
// See restartProtocolVersion before you change an expected value.
func TestRestartProtocolIsUnchanged(t *testing.T) {
	state, _ := json.Marshal(restartState{Version: restartProtocolVersion, Listeners: make([]restartListener, 1), Workers: make([]restartWorker, 1)})
	var entry scoreboardEntry
	entry.setRequest("GET", "/a")
	entry.setState(entryBusy, 0)
	for _, test := range []struct{ name, got, expected string }{
		{"restartState", string(state), `{"Version":1,"IsCheck":false,"Pidfile":null,"PidfileFD":0,"ControlFD":0,"Listeners":[{"Address":null,"FD":0}],` +
			`"IsSocketActivated":false,"HandoffFDs":[0,0],"ParentDeathFDs":[0,0],` +
			`"Workers":[{"PID":0,"ChannelFD":0,"StartedAt":0,"DrainDeadline":0,"ScoreboardFD":0,"RequestOffset":0}],"JobsCallKeepRunning":false}`},
		{"handoffHeader", fmt.Sprintf("%d bytes %+v", binary.Size(handoffHeader{}), handoffHeader{}),
			"100 bytes {State:0 CloseAfterResponse:false IsSpool:false HasFile:false RequestBytes:0 OutputBytes:0 Deadline:0 LingerDeadline:0 QueuedAt:0 " +
				"Position:{State:0 BodyEnd:0 RemainingBytes:0 BodySize:0 FramingBytes:0} FileRange:{Offset:0 End:0 FreedUpTo:0}}"},
		{"handoff constants", fmt.Sprint(requestMessageSize, payloadInline, payloadInMemfd, connIdle, connReading, connReady, connWriting, connLingering, stateComplete), "2048 0 1 0 1 2 5 6 7"},
		{"requestBytes", fmt.Sprintf("%d %d %d %s %d %d", len(entry.requestBytes()), binary.NativeEndian.Uint32(entry.requestBytes()),
			binary.NativeEndian.Uint32(entry.requestBytes()[4:]), string(entry.requestBytes()[8:14]), entryIdle, entryTransferring), "216 3 6 GET /a 2 5"},
		{"messages", fmt.Sprint(phpembed.MsgExiting, phpembed.MsgFailed, phpembed.MsgLog), "2 3 4"},
	} {
		if test.got != test.expected {
			t.Errorf("%s: got %s, expected %s", test.name, test.got, test.expected)
		}
	}
}
