package names

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"

	"github.com/routedlb/routedlb/cluster/internal/state"
	"github.com/routedlb/routedlb/cluster/spec"
)

// finding is what a provider has under a record's name.
type finding int

const (
	absent finding = iota
	same
	other
	noZone
)

// provider fails a change, and makes none, unless it finds what was last found.
type provider interface {
	// placeOf is the one of places that holds the record.
	placeOf(Record) string
	find(context.Context, Record) (finding, error)
	create(context.Context, Record) error
	retime(context.Context, Record) error
	remove(context.Context, Record) error
}

// Places names the file's server or hosted zones. Our notes on any other place wait until the file names it again.
func Places(to spec.DNS) (places []string) {
	if to.RFC2136 != nil {
		return []string{net.JoinHostPort(to.RFC2136.Server, strconv.Itoa(to.RFC2136.Port))}
	}
	for i := 0; to.Route53 != nil && i < len(to.Route53.ZoneIDs); i++ {
		places = append(places, hostedPlace(to.Route53.ZoneIDs[i]))
	}
	return places
}

func connect(ctx context.Context, to spec.DNS) (provider, error) {
	if to.RFC2136 != nil {
		return newUpdater(Places(to)[0], to.RFC2136.KeyFile)
	}
	return newRoute53(ctx, to.Route53)
}

func recordOf(p state.Published) Record { return Record{p.Name, Type(p.Type), p.Value, p.TTL} }

func note(at string, r Record, ours, done bool) state.Published {
	return state.Published{At: at, Name: r.Name, Type: string(r.Type), Value: r.Value, TTL: r.TTL, Ours: ours, Done: done}
}

// Settled reports whether, by the state alone, Publish has nothing to do.
func Settled(s *state.State, wanted []Record) bool {
	places, noted := Places(s.Cluster.DNS), map[Record]bool{}
	for _, p := range s.Published {
		if slices.Contains(places, p.At) {
			if noted[recordOf(p)] = true; !p.Done || !slices.Contains(wanted, recordOf(p)) {
				return false
			}
		}
	}
	return places == nil || len(noted) == len(wanted)
}

// Verb is what a Step does.
type Verb string

// Leave changes only our notes.
const (
	Create Verb = "create"
	Retime Verb = "configure"
	Remove Verb = "remove"
	Leave  Verb = "leave"
)

// Step is one of a Plan.
type Step struct {
	Verb Verb
	Record
	Why string

	at           string
	ours, wanted bool
}

// Plan makes a provider's records those that are wanted.
type Plan struct {
	Steps     []Step
	provider  provider
	elsewhere map[string]int
}

// Prepare changes nothing. It fails if somebody else's record stands in the way of any.
func Prepare(ctx context.Context, s *state.State, wanted []Record) (p *Plan, err error) {
	p, places := &Plan{elsewhere: map[string]int{}}, Places(s.Cluster.DNS)
	if places == nil {
		wanted = nil
	} else if len(wanted) > 0 || slices.ContainsFunc(s.Published, func(old state.Published) bool { return old.Ours && slices.Contains(places, old.At) }) {
		if p.provider, err = connect(ctx, s.Cluster.DNS); err != nil {
			return nil, fmt.Errorf("dns: %w", err)
		}
	}
	before := map[string]state.Published{}
	for _, old := range s.Published {
		here := p.provider != nil && p.provider.placeOf(recordOf(old)) == old.At
		switch {
		case here && slices.ContainsFunc(wanted, func(r Record) bool { return r.Name == old.Name && r.Value == old.Value }):
			before[old.Name] = old
		case !old.Ours:
			p.Steps = append(p.Steps, Step{Verb: Leave, Record: recordOf(old), at: old.At})
		case !here:
			p.elsewhere[old.At]++
		default:
			if err := p.planRemoval(ctx, old); err != nil {
				return nil, fmt.Errorf("dns: %s: %w", old.At, err)
			}
		}
	}
	var obstacles []error
	for _, r := range wanted {
		found, err := p.provider.find(ctx, r)
		if err != nil {
			return nil, fmt.Errorf("dns: %s: %w", p.provider.placeOf(r), err)
		}
		if slices.ContainsFunc(p.Steps, func(step Step) bool { return step.Verb == Remove && step.Name == r.Name }) {
			found = absent
		}
		obstacles = append(obstacles, p.planRecord(p.provider.placeOf(r), r, found, before[r.Name]))
	}
	return p, errors.Join(obstacles...)
}

func (p *Plan) planRemoval(ctx context.Context, old state.Published) error {
	step := Step{Verb: Leave, Record: recordOf(old), at: old.At}
	switch found, err := p.provider.find(ctx, step.Record); {
	case err != nil:
		return err
	case found == same:
		step.Verb = Remove
	case found == other:
		step.Why = "somebody has changed it"
	case found == noZone:
		step.Why = "its zone can no longer be updated"
	}
	p.Steps = append(p.Steps, step)
	return nil
}

// Left fails if records of ours remain at a place that the file no longer names.
func (p *Plan) Left() error {
	var errs []error
	for _, place := range slices.Sorted(maps.Keys(p.elsewhere)) {
		errs = append(errs, fmt.Errorf("%d records of this cluster remain at %s; remove them there, or name it in the file again", p.elsewhere[place], place))
	}
	return errors.Join(errs...)
}

func (p *Plan) planRecord(at string, r Record, found finding, old state.Published) error {
	step := Step{Verb: Leave, Record: r, at: at, wanted: true}
	switch {
	case found == absent:
		step.Verb, step.ours = Create, true
	case found == noZone && r.Type == A:
		return fmt.Errorf("dns: %s has no zone for %s; make one, or correct the file", at, r.Name)
	case found == noZone:
		step.Why = at + " has no zone for it that we may update"
	case found == other:
		return fmt.Errorf("dns: %s has a record %s that this cluster did not make, or that somebody has changed; remove it there", at, r.Name)
	case !old.Ours:
		step.Why = "it is right, and somebody else's"
	case old.TTL != r.TTL || !old.Done:
		step.Verb, step.ours = Retime, true
	default:
		return nil
	}
	if step.Verb != Leave || old != note(at, r, false, true) {
		p.Steps = append(p.Steps, step)
	}
	return nil
}

// Run stores each step in the state.
func (p *Plan) Run(ctx context.Context, s *state.State, progress func(string)) error {
	for _, step := range p.Steps {
		store := func(keep, done bool) error {
			s.Published = slices.DeleteFunc(s.Published, func(old state.Published) bool {
				return old.At == step.at && old.Name == step.Name && old.Value == step.Value
			})
			if keep {
				s.Published = append(s.Published, note(step.at, step.Record, step.ours, done))
			}
			return s.Save()
		}
		progress(fmt.Sprint(step.Verb, " ", step.Name))
		var err error
		switch step.Verb {
		case Create:
			if err = store(true, false); err == nil {
				err = p.provider.create(ctx, step.Record)
			}
		case Retime:
			err = p.provider.retime(ctx, step.Record)
		case Remove:
			err = p.provider.remove(ctx, step.Record)
		case Leave:
		}
		if err != nil {
			return fmt.Errorf("dns: %s %s at %s: %w", step.Verb, step.Name, step.at, err)
		}
		if err := store(step.wanted, true); err != nil {
			return err
		}
	}
	return nil
}
