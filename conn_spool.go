package main

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

const (
	maxResponseSpool = 1 << 30 // unsent bytes of one response
	maxSpoolGrant    = 1 << 20 // bytes that a worker may spool before it checks the file system again

	// Sent parts of a spool file are deallocated in aligned blocks of this size, which is at least that of the largest
	// page cache folio. The kernel zeroes a partly deallocated folio in place, even if sendfile(2) has yet to transmit it.
	spoolBlockSize = 2 << 20
)

var errSpoolFull = errors.New("no space left for spooling: the pool uses at most half of the available space")

// getSpooledBytes returns the space that b occupies in the temporary directory.
func (b *outputBuffer) getSpooledBytes() int64 {
	if !b.isSpool {
		return 0
	}
	return b.End - b.FreedUpTo
}

// computeSpoolGrant returns how much more may be spooled. The pool never spools more than it leaves available.
func computeSpoolGrant(availableBytes, poolSpooledBytes int64) int64 {
	return min(max(availableBytes-poolSpooledBytes, 0)/2, maxSpoolGrant)
}

// spoolOutput appends to the spool file of b as much of data as the limits allow, and returns the number of bytes consumed.
func (t *connTable) spoolOutput(b *outputBuffer, data []byte) int {
	var err error
	if t.spoolGrant == 0 {
		var stat unix.Statfs_t
		err = unix.Statfs(os.TempDir(), &stat)
		t.spoolGrant = computeSpoolGrant(int64(stat.Bavail)*int64(stat.Bsize), t.scoreboard.sumSpooledBytes())
	}
	size := min(int64(len(data)), maxResponseSpool-(b.End-b.Offset), t.spoolGrant)
	if err == nil && t.spoolGrant == 0 {
		err = errSpoolFull
	} else if err == nil && size == 0 {
		return 0
	}
	if err == nil && b.fileFD < 0 {
		b.fileFD, err = openTempFile()
	}
	if err == nil {
		err = writeAt(b.fileFD, data[:size], b.End)
	}
	if err != nil || b.End == 0 { // at the limit, writes alternate between failure and success
		t.spoolErrorLog.logOnce(err, "cannot spool a response, so PHP waits for slow clients", "directory", os.TempDir())
	}
	if err != nil {
		if b.End == 0 {
			closeFD(&b.fileFD)
		}
		return 0
	}
	b.isSpool = true
	b.End += size
	t.spoolGrant -= size
	t.entry.spooledBytes.Add(size)
	return int(size)
}

// freeSentBlocks deallocates the part of a spool file that has been sent.
func (t *connTable) freeSentBlocks(b *outputBuffer) {
	size := b.Offset - b.Offset%spoolBlockSize - b.FreedUpTo
	if b.isSpool && size > 0 && unix.Fallocate(b.fileFD, unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, b.FreedUpTo, size) == nil {
		b.FreedUpTo += size
		t.entry.spooledBytes.Add(-size)
	}
}
