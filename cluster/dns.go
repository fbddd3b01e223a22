package cluster

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"slices"

	"github.com/routedlb/routedlb/cluster/internal/names"
	"github.com/routedlb/routedlb/cluster/internal/state"
	"github.com/routedlb/routedlb/cluster/spec"
)

// DNSRecord is one that the cluster needs.
type DNSRecord = names.Record

// DNSAnswer is what a resolver says of one.
type DNSAnswer = names.Answer

// wantedRecords has those of the machines that exist or are begun, and of those that file is going to add.
func wantedRecords(s *state.State, file *spec.Cluster) []DNSRecord {
	nodes := s.Nodes()
	if file != nil {
		nodes = append(nodes, nodesWhere(file, func(n spec.Node) bool { return !slices.Contains(namesOf(nodes), n.Name) })...)
	}
	return names.Records(s.Cluster, where(nodes, func(n spec.Node) bool { return !retired(s, n) }))
}

// existingOrNew is for records, which a site needs before the cluster exists.
func existingOrNew(c *spec.Cluster, dir string) (*state.State, bool, error) {
	s, stored, err := existing(c, dir)
	if errors.Is(err, state.ErrNone) && c != nil {
		return wanted(c, dir)
	}
	return s, stored, err
}

// Records returns the DNS records that c needs. It needs no state.
func Records(c *spec.Cluster, dir string) ([]DNSRecord, error) {
	s, _, err := existingOrNew(c, dir)
	if err != nil {
		return nil, err
	}
	return wantedRecords(s, c), nil
}

// CheckRecords asks resolver for each or, if that is not valid, this machine's.
func CheckRecords(ctx context.Context, records []DNSRecord, resolver netip.AddrPort) ([]DNSAnswer, error) {
	return names.Check(ctx, records, resolver)
}

// PublishRecords brings the records at c's provider up to date or, with withdraw, removes all that this cluster made there.
func PublishRecords(ctx context.Context, c *spec.Cluster, o Options, withdraw bool) (*Result, error) {
	command, load := "dns --publish", existingOrNew
	if withdraw {
		command, load = "dns --remove", existing
	}
	return operate(command, c, o, load, func(r *run) error {
		var records []DNSRecord
		if !withdraw {
			if records = wantedRecords(r.State, c); names.Places(r.Cluster.DNS) == nil {
				return errors.New("the file names nowhere to publish to; set dns.rfc2136 or dns.route53")
			}
		}
		plan, err := names.Prepare(ctx, r.State, records)
		if err != nil {
			return unchanged(err)
		}
		var changes []Change
		for _, step := range plan.Steps {
			if step.Verb != names.Leave || step.Why != "" {
				changes = append(changes, Change{Action: Action(step.Verb), Kind: KindDNS, Name: step.String(), Why: step.Why})
			}
		}
		if err := r.review(changes, slices.ContainsFunc(changes, func(c Change) bool { return c.Action == Remove })); err != nil {
			return err
		}
		if changes == nil {
			r.show.Say("nothing to change")
			err = plan.Run(ctx, r.State, func(string) {})
		} else {
			err = r.runPhases(ctx, []phase{{"records", func(ctx context.Context) error { return plan.Run(ctx, r.State, r.show.Update) }}}, r.resumes)
		}
		if left := plan.Left(); withdraw {
			return cmp.Or(err, left)
		} else if left != nil {
			r.show.Say("warning: " + left.Error())
		}
		return err
	})
}

// keepRecords calls the provider only when the machines or the file have changed.
func (r *run) keepRecords(ctx context.Context) error {
	if records := wantedRecords(r.State, nil); !names.Settled(r.State, records) {
		return publish(ctx, r.State, records, r.show)
	}
	return nil
}

func publish(ctx context.Context, s *state.State, records []DNSRecord, progress Progress) error {
	plan, err := names.Prepare(ctx, s, records)
	if err != nil {
		return err
	}
	said := map[string]bool{"": true}
	for _, step := range plan.Steps {
		if !said[step.Why] {
			said[step.Why] = true
			progress.Say("leaving the record " + step.Name + ", and any like it: " + step.Why)
		}
	}
	if left := plan.Left(); left != nil {
		progress.Say("warning: " + left.Error())
	}
	return plan.Run(ctx, s, progress.Update)
}
