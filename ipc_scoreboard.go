package main

import (
	"fmt"
	"strings"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"

	"rapira/phpembed"
)

// An entryState is the state that a worker publishes in its scoreboard entry.
type entryState = uint32

const (
	entryUnused entryState = iota
	entryStarting
	entryIdle
	entryBusy
	entryAtConnLimit  // idle, but unable to accept another connection
	entryTransferring // PHP has ended, and the worker still has connections
)

// entryFields is the content of a scoreboardEntry. The master clears it, and then only its worker writes it.
// Readers trust no value: none is used as an index, and requestLength is clamped.
// To add a field that C does not write, declare it here, after memory.
type entryFields struct {
	stateSince, handled, memory   atomic.Int64 // struct rapira_entry_prefix in phpembed.h
	errors                        atomic.Int64
	acceptingSince                atomic.Int64 // the kernel wakes the worker that has been accepting longest
	waitingCount, oldestWaitingAt atomic.Int64 // of the requests that wait in this worker for PHP
	spooledBytes                  atomic.Int64
	responses                     responseMetrics
	inRestartWindow               atomic.Bool   // see endScriptIfDue
	isExiting                     atomic.Bool   // see tryAcquireExitPermit; the master also sets it when it stops the worker
	state                         atomic.Uint32 // this field and the next two must stay adjacent; see requestBytes
	requestLength                 uint32
	request                       [208]byte // "METHOD /path"; a reader may see a partial write
}

// These declarations compile only if entryFields starts with the layout of struct rapira_entry_prefix.
var (
	_ [unsafe.Offsetof(entryFields{}.stateSince)]byte = [phpembed.EntryStateSinceOffset]byte{}
	_ [unsafe.Offsetof(entryFields{}.handled)]byte    = [phpembed.EntryHandledOffset]byte{}
	_ [unsafe.Offsetof(entryFields{}.memory)]byte     = [phpembed.EntryMemoryOffset]byte{}
	_ [unsafe.Offsetof(entryFields{}.errors)]byte     = [phpembed.EntryPrefixSize]byte{}
)

const cacheLineSize = 64

// A scoreboardEntry is one worker's part of the scoreboard, padded so that no two workers write the same cache line.
type scoreboardEntry struct {
	entryFields
	_ [cacheLineSize - unsafe.Sizeof(entryFields{})%cacheLineSize]byte
}

// A scoreboard is memory that the master and all workers share.
type scoreboard struct {
	*scoreboardHeader
	entries []scoreboardEntry
}

type scoreboardHeader struct {
	stopping        atomic.Bool
	minServingCount atomic.Int64 // half of the pool's desired size; see tryAcquireExitPermit
}

const entrySize = int(unsafe.Sizeof(scoreboardEntry{}))

// countEntries allows for a reload in which every old worker is still draining while a replacement boots.
func countEntries(processes int) int { return 2*processes + 1 }

// scoreboardSize includes the header, which occupies one entrySize.
func scoreboardSize(processes int) int { return (countEntries(processes) + 1) * entrySize }

func entryOffset(index int) int64 { return int64((index + 1) * entrySize) }

func (s scoreboard) entryAt(offset int64) *scoreboardEntry {
	return &s.entries[int(offset)/entrySize-1]
}

// createScoreboard seals the size, because a child that truncated the file would crash the master with SIGBUS.
func createScoreboard(processes int) (int, error) {
	return createSealedMemfd("scoreboard", make([]byte, scoreboardSize(processes)), unix.F_SEAL_SHRINK)
}

func mapScoreboard(fd, processes int) (scoreboard, error) {
	memory, err := unix.Mmap(fd, 0, scoreboardSize(processes), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return scoreboard{}, fmt.Errorf("map the scoreboard: %w", err)
	}
	return scoreboard{
		scoreboardHeader: (*scoreboardHeader)(unsafe.Pointer(&memory[0])),
		entries:          unsafe.Slice((*scoreboardEntry)(unsafe.Pointer(&memory[entrySize])), countEntries(processes)),
	}, nil
}

func (e *scoreboardEntry) setState(state entryState, now monotonicTime) {
	e.stateSince.Store(int64(now))
	if e.state.Load() != state {
		e.state.Store(state)
	}
}

func (e *scoreboardEntry) setRequest(method, path string) {
	n := copy(e.request[:20], method)
	e.request[n] = ' '
	e.requestLength = uint32(n + 1 + copy(e.request[n+1:], path))
}

const requestBytesOffset = unsafe.Offsetof(entryFields{}.state)

// requestBytes returns the memory of state, requestLength and request. Its layout is part of the restart protocol.
func (e *scoreboardEntry) requestBytes() []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(&e.state)), unsafe.Offsetof(e.request)+unsafe.Sizeof(e.request)-requestBytesOffset)
}

func (e *scoreboardEntry) getCurrentRequest() (method, path string) {
	if e.state.Load() == entryBusy {
		method, path, _ = strings.Cut(string(e.request[:min(e.requestLength, uint32(len(e.request)))]), " ")
	}
	return method, path
}

// A peerSummary describes the other workers, for the decision to hand off connections.
type peerSummary struct {
	count           int
	idleSince       monotonicTime // the earliest among idle workers, or noDeadline
	acceptingSince  monotonicTime // the earliest among idle workers, or noDeadline
	oldestWaitingAt monotonicTime // the arrival of the oldest request that waits in a peer, or noDeadline
}

func (s scoreboard) summarizePeers(own *scoreboardEntry) peerSummary {
	p := peerSummary{idleSince: noDeadline, acceptingSince: noDeadline, oldestWaitingAt: noDeadline}
	for i := range s.entries {
		e := &s.entries[i]
		state := e.state.Load()
		if e == own || state == entryUnused {
			continue
		}
		if e.waitingCount.Load() > 0 {
			p.oldestWaitingAt = min(p.oldestWaitingAt, monotonicTime(e.oldestWaitingAt.Load()))
		}
		if p.count++; state == entryIdle {
			p.idleSince = min(p.idleSince, monotonicTime(e.stateSince.Load()))
			p.acceptingSince = min(p.acceptingSince, monotonicTime(e.acceptingSince.Load()))
		}
	}
	return p
}

func (e *scoreboardEntry) clear() {
	e.state.Store(entryUnused)
	*e = scoreboardEntry{}
}

func (s scoreboard) sumSpooledBytes() (sum int64) {
	for i := range s.entries {
		sum += s.entries[i].spooledBytes.Load()
	}
	return sum
}

// countWaitingRequests limits each worker's count, because the master does not trust it.
func (s scoreboard) countWaitingRequests() (count int) {
	for i := range s.entries {
		count += int(min(max(s.entries[i].waitingCount.Load(), 0), 1<<20))
	}
	return count
}
