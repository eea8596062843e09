package main

import (
	"slices"
	"time"
)

const (
	rebalanceInterval     = time.Millisecond
	peerIdleThreshold     = time.Millisecond // a peer that is idle for less is only between two requests of its own
	maxBatchDuration      = time.Millisecond // after this long without a poll, queued requests count as delayed
	maxRequestQueueLength = 64
	maxQueueAgeSkew       = 10 * time.Millisecond // see computeHandoffCount
	targetMessageCount    = 32                    // so that each idle worker can take part of a handoff
	consolidateDelay      = 100 * time.Millisecond
)

// A balancer decides when a worker hands connections off to its peers. worker.mu guards all fields.
type balancer struct {
	*loopState
	table *connTable

	isHandoffPending bool // the last handOffAll found the connection queue full
	nextRebalanceAt  monotonicTime
	consolidateAt    monotonicTime // noDeadline unless this is an idle worker of an ondemand pool
}

// handOffConns sends conns to the connection queue, and returns how many were sent.
func (b *balancer) handOffConns(conns []*conn) int {
	connsPerMessage := computeConnsPerMessage(b.fdLimit)
	if b.scoreboard.summarizePeers(b.entry).idleSince != noDeadline {
		connsPerMessage = min(connsPerMessage, 1+len(conns)/targetMessageCount)
	}
	return b.table.handOffConns(b.queues.connFD, conns, connsPerMessage)
}

// handOffAll hands off the connections of an exiting worker, except the one whose request PHP is running.
// In a pool stop it closes idle connections and keeps downloads, unless includeDownloads is set.
func (b *balancer) handOffAll(includeDownloads bool) {
	t := b.table
	keepsResponses := b.isPoolStopping() && !includeDownloads
	for keepsResponses && len(t.readyQueue) > 0 {
		t.readNextReady()
	}
	conns := slices.Clone(t.waitingQueue)
	for c := range t.all {
		if c.state <= connReady || c.state > connRunning && !keepsResponses {
			conns = append(conns, c)
		}
	}
	sentCount := b.handOffConns(conns)
	t.removeWaiting(min(sentCount, len(t.waitingQueue)))
	b.isHandoffPending = sentCount < len(conns)
}

// computeHandoffCount returns how many of a worker's waiting requests it may add to a request queue of queueLength.
// While no peer is idle, only the pool's oldest requests are added, so requests start in the order of their arrival.
func computeHandoffCount(peers peerSummary, waiting []*conn, processes, queueLength int) int {
	count := min(len(waiting), max(maxRequestQueueLength-queueLength, 0))
	if peers.idleSince != noDeadline { // even a pool of one has a peer during a reload
		return count
	}
	if processes == 1 {
		return 0
	}
	for count > 0 && waiting[count-1].queuedAt.add(-maxQueueAgeSkew) > peers.oldestWaitingAt {
		count--
	}
	return count
}

// handOffWaitingRequests moves this worker's oldest waiting requests to the request queue, from which the next free worker takes them.
func (b *balancer) handOffWaitingRequests() {
	t := b.table
	if len(t.waitingQueue) == 0 {
		return
	}
	count := computeHandoffCount(b.scoreboard.summarizePeers(b.entry), t.waitingQueue, b.cfg.Processes, b.queues.countRequests())
	t.entry.waitingCount.Add(int64(-count)) // first, so that the master does not count a request in both queues
	t.removeWaiting(t.handOffConns(b.queues.requestFD, t.waitingQueue[:count], 1))
}

// shouldRebalance reports whether a worker that runs short requests should hand off half of its ready queue.
// Without this, the kernel would leave all keep-alive connections with the worker that accepted them.
func shouldRebalance(peers peerSummary, now monotonicTime, isDelayed, canScaleUp bool) bool {
	return peers.idleSince < now.add(-peerIdleThreshold) || isDelayed && (peers.idleSince != noDeadline || canScaleUp)
}

// rebalanceConns spreads short requests over the pool.
func (b *balancer) rebalanceConns() {
	t := b.table
	if len(t.readyQueue)+len(t.waitingQueue) < 2 || b.now < b.nextRebalanceAt || b.phase >= phaseDraining {
		return
	}
	b.nextRebalanceAt = b.now.add(rebalanceInterval)
	peers := b.scoreboard.summarizePeers(b.entry)
	isDelayed := b.now.sub(t.poller.polledAt) > maxBatchDuration
	if shouldRebalance(peers, b.now, isDelayed, isDelayed && b.requestScaleUp(peers)) {
		b.handOffWaitingRequests()
		keptCount := len(t.readyQueue) - min(len(t.readyQueue)/2, targetMessageCount)
		t.readyQueue = slices.Delete(t.readyQueue, keptCount, keptCount+b.handOffConns(t.readyQueue[keptCount:]))
	}
}

// requestScaleUp wakes the master of an ondemand pool that has no idle worker and a free slot, and reports whether it did.
func (b *balancer) requestScaleUp(peers peerSummary) bool {
	isNeeded := b.cfg.PoolMode == poolOndemand && peers.idleSince == noDeadline && peers.count+1 < b.cfg.Processes
	if isNeeded {
		sendToMaster(msgNoIdleWorker, "")
	}
	return isNeeded
}

// shouldConsolidate reports whether an idle worker should hand off its idle connections: the kernel will give them
// to an idle peer that has been accepting for longer. Without this, light keep-alive traffic would keep every
// worker of an ondemand pool from reaching pool.process_idle_timeout_secs.
func shouldConsolidate(peers peerSummary, acceptingSince monotonicTime, readyCount int) bool {
	return readyCount == 0 && peers.acceptingSince < acceptingSince
}

func (b *balancer) scheduleConsolidation() {
	if b.cfg.PoolMode == poolOndemand {
		b.consolidateAt = b.now.add(consolidateDelay)
	}
}

func (b *balancer) consolidateIdleConns() {
	b.consolidateAt = noDeadline
	if !shouldConsolidate(b.scoreboard.summarizePeers(b.entry), monotonicTime(b.entry.acceptingSince.Load()), len(b.table.readyQueue)) {
		return
	}
	b.handOffConns(slices.DeleteFunc(slices.Collect(b.table.all), func(c *conn) bool { return c.state != connIdle }))
}
