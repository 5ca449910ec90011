// Package ledger shares each device's memory among workers, so that no two
// count on the same free bytes. It touches no device: every claim brings a
// fresh figure of what is free.
package ledger

import (
	"errors"
	"math"
	"slices"
	"sync"

	"twofold/lanes"
)

// ErrTooLarge comes with lanes.ErrNoMemory if unloading other models would not help.
var ErrTooLarge = errors.New("the model is too large for the device")

// SameMemory reports whether two lanes draw on the same bytes. A Mac's GPU has the host's.
func SameMemory(lane, other string) bool {
	onHost := func(lane string) bool { return lane == "cpu" || lane == "metal" }
	return lane == other || onHost(lane) && onHost(other)
}

// Policy bounds what all workers together take of a device.
type Policy struct {
	Reserve int64 // left free for other programs; 0 chooses by the device's size
	Limit   int64 // 0 is none
}

// reserve is taken from capacity, which is all that is free or ours.
func (p Policy) reserve(total, capacity int64) int64 {
	if p.Reserve > 0 {
		return p.Reserve
	}
	// The last term keeps small models usable on a crowded machine.
	return min(max(1<<30, total/16), capacity/4)
}

// Ledger holds an account for each worker. It is safe for concurrent use.
type Ledger struct {
	mu       sync.Mutex
	policy   Policy
	accounts []*Account
	seen     map[string]lanes.Device // by lane, with all that is free or ours as FreeBytes
}

// New returns a ledger without accounts.
func New(policy Policy) *Ledger { return &Ledger{policy: policy, seen: map[string]lanes.Device{}} }

// SetPolicy applies to later claims. What was granted stays so.
func (l *Ledger) SetPolicy(policy Policy) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.policy = policy
}

// Device describes a lane's device without touching it, as if other programs had kept still since the latest claim on it.
func (l *Ledger) Device(lane string) (device lanes.Device, seen bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	device, seen = l.seen[lane]
	for _, a := range l.accounts {
		if SameMemory(a.lane, lane) {
			device.FreeBytes -= a.used
		}
	}
	return device, seen
}

// Account is one worker's share.
type Account struct {
	ledger  *Ledger
	reclaim Reclaim
	movable func() bool // nil if its worker cannot be unloaded

	lane                   string
	weights, used, granted int64
	reclaiming             bool
}

// Reclaim makes a worker drop its caches, and pause streams until they hold at
// most so many bytes. It returns when the worker has claimed less.
type Reclaim func(streamBytes int64)

// Open starts an empty account, whose worker stays whatever others need.
func (l *Ledger) Open(reclaim Reclaim) *Account { return Tenant{Ledger: l}.Open(reclaim) }

// Tenant opens accounts for a model that is unloaded when another needs its room, while Movable says so.
type Tenant struct {
	Ledger  *Ledger
	Movable func() bool
}

// Open starts an empty account.
func (t Tenant) Open(reclaim Reclaim) *Account {
	l := t.Ledger
	l.mu.Lock()
	defer l.mu.Unlock()
	a := &Account{ledger: l, reclaim: reclaim, movable: t.Movable}
	l.accounts = append(l.accounts, a)
	return a
}

// Close frees all that the account was granted.
func (a *Account) Close() {
	a.ledger.mu.Lock()
	defer a.ledger.mu.Unlock()
	a.ledger.accounts = slices.DeleteFunc(a.ledger.accounts, func(other *Account) bool { return other == a })
}

// Claim asks for a new grant in place of the old. Its figures are totals, weights included.
type Claim struct {
	Device      lanes.Device // as it is now
	Used        int64        // allocated already, and so no longer free
	Weights     int64        // the part that cannot be reclaimed
	Least, Most int64
	Urgent      bool // other workers should drop their caches if need be, and for weights pause their streams
}

// Answer gives a grant. It is below the claim's Least if that does not fit.
type Answer struct {
	Granted   int64
	Reach     int64 // the most that could be granted if the others dropped their caches
	Sure      int64 // and if the movable ones were unloaded
	Alone     int64 // and if all were
	Reclaimed bool  // others have just made room, which is held until the new claim that must follow
}

// Claim answers at once, unless it is urgent and others have caches to drop.
func (a *Account) Claim(c Claim) Answer {
	answer, holders := a.weigh(c)
	// Streams take turns, but weights that wait for others' streams to end might wait for ever.
	streamBytes := int64(math.MaxInt64)
	if c.Least <= c.Weights && holders != nil {
		streamBytes = (answer.Reach - c.Least) / int64(len(holders))
	}
	for _, other := range holders {
		other.reclaim(streamBytes)
	}
	a.ledger.mu.Lock()
	defer a.ledger.mu.Unlock()
	a.reclaiming = false
	return answer
}

func (a *Account) weigh(c Claim) (answer Answer, holders []*Account) {
	l := a.ledger
	l.mu.Lock()
	defer l.mu.Unlock()
	a.lane = c.Device.Lane
	var used, granted, weights, staying int64 // by the others
	for _, other := range l.accounts {
		if other == a || !SameMemory(other.lane, a.lane) {
			continue
		}
		used, granted, weights = used+other.used, granted+other.granted, weights+other.weights
		if other.movable == nil || !other.movable() {
			staying += other.weights
		}
		// One that is reclaiming has dropped its own caches, and could not answer.
		if other.granted > other.weights && !other.reclaiming {
			holders = append(holders, other)
		}
	}
	// Metal's free bytes may leave out other processes, whose use would then count twice.
	capacity := min(c.Device.FreeBytes+c.Used+used, c.Device.TotalBytes)
	c.Device.FreeBytes = capacity
	l.seen[a.lane] = c.Device
	answer.Alone = capacity - l.policy.reserve(c.Device.TotalBytes, capacity)
	if l.policy.Limit > 0 {
		answer.Alone = min(answer.Alone, l.policy.Limit)
	}
	answer.Reach, answer.Sure = answer.Alone-weights, answer.Alone-staying
	a.used, a.granted = c.Used, c.Used
	if room := answer.Alone - granted; room >= c.Least {
		a.granted = max(c.Used, min(c.Most, room))
	}
	a.weights, answer.Granted = min(c.Weights, a.granted), a.granted
	if !c.Urgent || a.granted >= c.Least || answer.Reach < c.Least {
		return answer, nil
	}
	if holders != nil {
		// A busy worker would take back what it gives up before this one could claim it.
		a.granted, a.weights = c.Least, min(c.Weights, c.Least)
		answer.Reclaimed, a.reclaiming = true, true
	}
	return answer, holders
}
