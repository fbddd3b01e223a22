package names

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/service/route53"
	"github.com/aws/aws-sdk-go-v2/service/route53/types"
	"github.com/miekg/dns"

	"github.com/routedlb/routedlb/cluster/internal/awskeys"
	"github.com/routedlb/routedlb/cluster/spec"
)

type hostedZone struct {
	id, name string
	// sets are as they were when we connected.
	sets []types.ResourceRecordSet
}

type amazon struct {
	client *route53.Client
	// zones has the longest name first.
	zones []hostedZone
}

func newRoute53(ctx context.Context, to *spec.Route53) (*amazon, error) {
	key, err := awskeys.Find(to.CredentialsFile)
	if err != nil {
		return nil, err
	}
	options := route53.Options{
		// It takes five calls a second, and the SDK backs off from its refusals.
		Region: "us-east-1", RetryMaxAttempts: 6, HTTPClient: awshttp.NewBuildableClient().WithTimeout(time.Minute),
		Credentials: aws.CredentialsProviderFunc(func(context.Context) (aws.Credentials, error) {
			return aws.Credentials{AccessKeyID: key.ID, SecretAccessKey: key.Secret, SessionToken: key.Token}, nil
		}),
	}
	if to.Endpoint != "" {
		options.BaseEndpoint = &to.Endpoint
	}
	a := &amazon{client: route53.New(options)}
	for _, id := range to.ZoneIDs {
		if err := a.load(ctx, id); err != nil {
			return nil, fmt.Errorf("the hosted zone %.40q: %w; check zone_ids and the access key", id, err)
		}
	}
	slices.SortStableFunc(a.zones, func(x, y hostedZone) int { return len(y.name) - len(x.name) })
	return a, nil
}

func (a *amazon) load(ctx context.Context, id string) error {
	found, err := a.client.GetHostedZone(ctx, &route53.GetHostedZoneInput{Id: &id})
	if err != nil {
		return err
	}
	zone := hostedZone{id: id, name: dns.CanonicalName(aws.ToString(found.HostedZone.Name))}
	for pages := route53.NewListResourceRecordSetsPaginator(a.client, &route53.ListResourceRecordSetsInput{HostedZoneId: &id}); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return err
		}
		zone.sets = append(zone.sets, page.ResourceRecordSets...)
	}
	a.zones = append(a.zones, zone)
	return nil
}

// lookUp returns r's zone, if any, and the sets there that r would clash with.
func (a *amazon) lookUp(r Record) (zone *hostedZone, sets []types.ResourceRecordSet) {
	at := slices.IndexFunc(a.zones, func(z hostedZone) bool { return dns.IsSubDomain(z.name, r.Name) })
	if at < 0 {
		return nil, nil
	}
	for _, set := range a.zones[at].sets {
		// It lists a star in octal.
		name := dns.CanonicalName(strings.Replace(aws.ToString(set.Name), `\052`, "*", 1))
		if name == r.Name && (string(set.Type) == string(r.Type) || set.Type == types.RRTypeCname) {
			sets = append(sets, set)
		}
	}
	return &a.zones[at], sets
}

func hostedPlace(id string) string { return "Route 53 zone " + strings.TrimPrefix(id, "/hostedzone/") }

func (a *amazon) placeOf(r Record) string {
	zone, _ := a.lookUp(r)
	return hostedPlace(cmp.Or(zone, &a.zones[0]).id)
}

func (a *amazon) find(_ context.Context, r Record) (finding, error) {
	switch zone, sets := a.lookUp(r); {
	case zone == nil:
		return noZone, nil
	case sets == nil:
		return absent, nil
	case len(sets) == 1 && sets[0].SetIdentifier == nil && len(sets[0].ResourceRecords) == 1 &&
		dns.CanonicalName(aws.ToString(sets[0].ResourceRecords[0].Value)) == dns.CanonicalName(r.Value):
		return same, nil
	}
	return other, nil
}

// change never upserts: a deletion must match what is there, and a creation must find nothing.
func (a *amazon) change(ctx context.Context, r Record, remove, create bool) error {
	zone, sets := a.lookUp(r)
	batch := &types.ChangeBatch{Comment: new("lbcluster")}
	if remove {
		batch.Changes = append(batch.Changes, types.Change{Action: types.ChangeActionDelete, ResourceRecordSet: &sets[0]})
	}
	if create {
		batch.Changes = append(batch.Changes, types.Change{Action: types.ChangeActionCreate, ResourceRecordSet: &types.ResourceRecordSet{
			Name: &r.Name, Type: types.RRType(r.Type), TTL: new(int64(r.TTL)), ResourceRecords: []types.ResourceRecord{{Value: &r.Value}},
		}})
	}
	_, err := a.client.ChangeResourceRecordSets(ctx, &route53.ChangeResourceRecordSetsInput{HostedZoneId: &zone.id, ChangeBatch: batch})
	return err
}

func (a *amazon) create(ctx context.Context, r Record) error { return a.change(ctx, r, false, true) }
func (a *amazon) retime(ctx context.Context, r Record) error { return a.change(ctx, r, true, true) }
func (a *amazon) remove(ctx context.Context, r Record) error { return a.change(ctx, r, true, false) }
