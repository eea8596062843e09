package main

import (
	"errors"
	"testing"
)

func TestReloadWaiterIgnoresNewerReloadFailure(t *testing.T) {
	target := &generation{id: 2}
	older, newer := make(chan controlReply, 1), make(chan controlReply, 1)
	m := &master{
		supervisor:    &supervisor{generations: []*generation{{id: 1}, target}, rollout: rollout{target: target}},
		reloadWaiters: []reloadWaiter{{generationID: 2, reply: older}, {generationID: 3, reply: newer}},
	}
	m.endReload(3, errors.New("syntax error"))
	if len(older) != 0 || len(newer) != 1 || (<-newer).Error != "syntax error" {
		t.Fatal("expected only the waiter of generation 3 to get the error")
	}
	m.endReload(2, nil)
	if len(older) != 1 || (<-older).Error != "" {
		t.Fatal("expected the waiter of generation 2 to get a reply without an error")
	}
}
