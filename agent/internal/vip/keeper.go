// Package vip keeps VIPs on lo, silent to ARP and reachable from the node's own
// subnets. It writes down what it is about to make, removes only that, and puts
// it back when others remove it.
package vip

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/routedlb/routedlb/internal/notify"
)

// Desired is what the kernel should hold.
type Desired struct {
	Addresses []netip.Addr
	// Routed silences ARP for the addresses, and spares those that somebody else
	// put on lo. Without it an address is the only sign of health, so it is ours
	// to remove whoever added it.
	Routed bool
	// Absent lists addresses that must not be held. It counts only without Routed.
	Absent []netip.Addr
	// Routers stand in as the gateway of a subnet that has no default route.
	Routers []netip.Addr
}

func (d Desired) equal(other Desired) bool {
	return d.Routed == other.Routed && slices.Equal(d.Addresses, other.Addresses) &&
		slices.Equal(d.Absent, other.Absent) && slices.Equal(d.Routers, other.Routers)
}

// Kind is a kind of kernel object that the Keeper makes.
type Kind string

// The kinds, as they are named in logs and metrics.
const (
	Address Kind = "address"
	Rule    Kind = "rule"
	Route   Kind = "route"
	Sysctl  Kind = "sysctl"
)

// State is what the kernel really holds. Nobody changes it.
type State struct {
	Held map[netip.Addr]bool
	// Problem is what could not be done, and the remedy.
	Problem string
	// Repairs counts what had to be put back.
	Repairs map[Kind]int

	desired Desired
}

// Keeper holds the kernel to the last Set.
type Keeper struct {
	log     *slog.Logger
	desired *notify.Latest[*Desired]
	state   *notify.Latest[State]
	stop    context.CancelFunc
	tasks   sync.WaitGroup

	ledger *ledger
	// inPlace names what was there after the last pass. Making it again is a repair.
	inPlace, nowInPlace map[string]bool
	repairs             map[Kind]int
}

// The kernel announces no change to the ARP sysctls, so those are polled, and
// everything else once in a while in case an announcement was lost.
const (
	sysctlPoll = 500 * time.Millisecond
	fullPoll   = 30 * time.Second
	retryAfter = time.Second
)

// NewKeeper returns a Keeper that touches nothing until the first Set. Its
// ledger lives in runDir, which lasts as long as the kernel's state does.
func NewKeeper(runDir string, log *slog.Logger) (*Keeper, error) {
	ledger, err := openLedger(runDir)
	if err != nil {
		return nil, err
	}
	events, err := openKernelEvents()
	if err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(context.Background())
	k := &Keeper{
		log: log, ledger: ledger, stop: stop, repairs: map[Kind]int{},
		desired: notify.NewLatest[*Desired](notify.NewSignal()), state: notify.NewLatest[State](notify.NewSignal()),
	}
	drift := notify.NewSignal()
	k.tasks.Go(func() { events.forward(ctx, drift) })
	k.tasks.Go(func() { k.run(ctx, drift) })
	return k, nil
}

// Set returns at once; State tells the outcome. The caller must not change d afterwards.
func (k *Keeper) Set(d Desired) {
	if old := k.desired.Load(); old == nil || !old.equal(d) {
		k.desired.Store(&d)
	}
}

// State returns what the kernel held after the last pass.
func (k *Keeper) State() State { return k.state.Load() }

// Settled reports whether state is the outcome of the last Set.
func (k *Keeper) Settled(state State) bool {
	d := k.desired.Load()
	return d != nil && state.Held != nil && state.desired.equal(*d)
}

// Changed is raised when State changes.
func (k *Keeper) Changed() <-chan struct{} { return k.state.Changed() }

// Close stops keeping, and leaves everything in place for the next Keeper.
func (k *Keeper) Close() {
	k.stop()
	k.tasks.Wait()
}

// Remove closes the Keeper, and undoes all that it and earlier ones made.
func (k *Keeper) Remove() error {
	k.Close()
	_, err := k.apply(Desired{})
	return err
}

func (k *Keeper) run(ctx context.Context, drift notify.Signal) {
	poll := time.NewTicker(sysctlPoll)
	defer poll.Stop()
	var (
		nextFull time.Time
		rest     time.Duration
	)
	for {
		select {
		case <-ctx.Done():
			return
		case <-k.desired.Changed():
		case <-drift:
			// A storm of other people's routes must not keep a core busy.
			select {
			case <-time.After(rest):
			case <-k.desired.Changed():
			}
		case now := <-poll.C:
			if now.Before(nextFull) && !k.arpDrifted() {
				continue
			}
		}
		d := k.desired.Load()
		if d == nil {
			continue
		}
		start := time.Now()
		held, err := k.apply(*d)
		rest, nextFull = min(4*time.Since(start), 100*time.Millisecond), start.Add(fullPoll)
		if err != nil {
			nextFull = start.Add(retryAfter)
		}
		k.publish(*d, held, err)
	}
}

func (k *Keeper) publish(d Desired, held map[netip.Addr]bool, err error) {
	was, now := k.State(), State{Held: held, Repairs: maps.Clone(k.repairs), desired: d}
	if err != nil {
		now.Problem = firstOf(err).Error()
		if errors.Is(err, unix.EPERM) {
			now.Problem += "; run as root or with CAP_NET_ADMIN"
		}
	}
	if now.Problem != was.Problem && err != nil {
		k.log.Error("cannot set up the VIPs", "error", now.Problem)
	}
	if was.Held == nil || now.Problem != was.Problem || !maps.Equal(held, was.Held) || !maps.Equal(now.Repairs, was.Repairs) || !d.equal(was.desired) {
		k.state.Store(now)
	}
}

func firstOf(err error) error {
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		return firstOf(joined.Unwrap()[0])
	}
	return err
}

// apply silences ARP before an address exists, and gives it back only after the last is gone.
func (k *Keeper) apply(d Desired) (map[netip.Addr]bool, error) {
	k.nowInPlace = map[string]bool{}
	defer func() { k.inPlace = k.nowInPlace }()
	silence := d.Routed && slices.ContainsFunc(d.Addresses, netip.Addr.Is4)
	var arpErr error
	if silence {
		arpErr = k.silenceARP()
	}
	local, err := localAddresses()
	if err != nil {
		// Nothing new is known, so nothing is taken to have changed.
		k.nowInPlace = k.inPlace
		return maps.Collect(maps.All(k.State().Held)), err
	}
	returnErr := k.setReturnPath(d, local)
	held, addressErr := k.setAddresses(d, local)
	if !silence && addressErr == nil {
		arpErr = k.restoreARP()
	}
	return held, errors.Join(addressErr, arpErr, returnErr)
}

// ensure makes one object unless it is present.
func (k *Keeper) ensure(kind Kind, name string, present bool, create func() error) error {
	id := string(kind) + " " + name
	if !present {
		if err := create(); err != nil {
			return fmt.Errorf("set %s: %w", id, err)
		}
		if k.inPlace[id] {
			k.repairs[kind]++
			k.log.Warn("put back what something else changed", "kind", kind, "name", name)
		}
	}
	k.nowInPlace[id] = true
	return nil
}
