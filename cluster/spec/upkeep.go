package spec

import (
	"fmt"
	"net/netip"
	"net/url"
	"regexp"
	"strings"

	"filippo.io/age"
	"golang.org/x/crypto/ssh"

	"github.com/routedlb/routedlb/internal/yamlin"
)

// UpdateMode is how a roll treats the machines of a role that differ from the file.
type UpdateMode string

// UpdateAll is only for workers and infra nodes.
const (
	UpdateRoll UpdateMode = "roll"
	UpdateAll  UpdateMode = "all"
	UpdateNone UpdateMode = "none"
)

// UnmarshalText reads roll, all or none.
func (m *UpdateMode) UnmarshalText(text []byte) error {
	if *m = UpdateMode(strings.ToLower(string(text))); *m != UpdateRoll && *m != UpdateAll && *m != UpdateNone {
		return fmt.Errorf("%.20q is no update mode; write roll, all or none", text)
	}
	return nil
}

// Bastion is the jump host for SSH to the machines.
type Bastion struct {
	Host string `yaml:"host" need:"bastion.example.com"`
	Port int    `yaml:"port" min:"1" max:"65535"`
	User string `yaml:"user" need:"jump"`
	// KeyFile is empty for the keys of the SSH agent.
	KeyFile string `yaml:"key_file,omitempty"`
	HostKey string `yaml:"host_key" need:"ssh-ed25519 AAAA..."`
}

// Backup says where backups go.
type Backup struct {
	// To is a folder, or s3://BUCKET/PREFIX.
	To              string   `yaml:"to,omitempty" short:""`
	Keep            int      `yaml:"keep" min:"1" max:"100000"`
	EncryptTo       []string `yaml:"encrypt_to,omitempty" most:"64"`
	Endpoint        string   `yaml:"endpoint,omitempty" secret:""`
	Region          string   `yaml:"region,omitempty"`
	CredentialsFile string   `yaml:"credentials_file,omitempty"`
}

// InS3 tells a bucket from a folder.
func (b Backup) InS3() bool { return strings.HasPrefix(b.To, "s3://") }

// DNS says where the cluster's records are published. At most one provider is set.
type DNS struct {
	// TTL is in seconds.
	TTL     int      `yaml:"ttl" min:"1" max:"604800"`
	RFC2136 *RFC2136 `yaml:"rfc2136,omitempty"`
	Route53 *Route53 `yaml:"route53,omitempty"`
}

// RFC2136 is a name server that takes updates signed with TSIG.
type RFC2136 struct {
	Server  string `yaml:"server" need:"ns1.example.com"`
	Port    int    `yaml:"port" min:"1" max:"65535"`
	KeyFile string `yaml:"key_file" need:"tsig.key"`
}

// Route53 names the hosted zones that may hold the records.
type Route53 struct {
	ZoneIDs         []string `yaml:"zone_ids" need:"[Z0123456789ABC]" most:"128"`
	Endpoint        string   `yaml:"endpoint,omitempty" secret:""`
	CredentialsFile string   `yaml:"credentials_file,omitempty"`
}

// upkeepPaths are the keys of this file that name files and folders.
func (c *Cluster) upkeepPaths() []*string {
	paths := []*string{&c.Backup.CredentialsFile}
	if !strings.Contains(c.Backup.To, "://") {
		paths = append(paths, &c.Backup.To)
	}
	for i := range c.Addons {
		paths = append(paths, &c.Addons[i])
	}
	if c.Bastion != nil {
		paths = append(paths, &c.Bastion.KeyFile)
	}
	if c.DNS.RFC2136 != nil {
		paths = append(paths, &c.DNS.RFC2136.KeyFile)
	}
	if c.DNS.Route53 != nil {
		paths = append(paths, &c.DNS.Route53.CredentialsFile)
	}
	return paths
}

var bucketURL = regexp.MustCompile(`^s3://[a-z0-9][a-z0-9.-]{1,61}[a-z0-9](/[A-Za-z0-9._/-]*)?$`)

func (k checker) checkUpkeep() {
	c := k.c
	for _, mode := range []*UpdateMode{&c.Master.UpdateMode, &c.LoadBalancer.UpdateMode} {
		k.failIf(*mode == UpdateAll, mode, "update_mode all would stop the cluster, and is only for worker and infra; write roll or none")
	}
	for i := range c.SSHKeys {
		k.checkPublicKey(&c.SSHKeys[i], "ssh_keys", "paste the one line of a .pub file")
	}
	for i, server := range c.NameServers {
		k.failIf(server.IsUnspecified() || server.IsMulticast() || server.Zone() != "", &c.NameServers[i], "name_servers: this is not a server's address; give one")
	}
	for i, folder := range c.Addons {
		k.failIf(folder == "" || IsURL(folder), &c.Addons[i], "addons takes folders of manifests on this machine; name one")
	}
	if b := c.Bastion; b != nil {
		k.checkHost(&b.Host, "bastion: host")
		if b.HostKey != "" {
			k.checkPublicKey(&b.HostKey, "bastion: host_key", "paste the line of its /etc/ssh/ssh_host_ed25519_key.pub")
		}
	}
	b := &c.Backup
	k.failIf(strings.Contains(b.To, "://") && !bucketURL.MatchString(b.To), &b.To, "backup: to is neither a folder nor a bucket; write s3://BUCKET/PREFIX, and give another server as endpoint")
	k.failIf(!b.InS3() && b.Endpoint+b.Region+b.CredentialsFile != "", b, "backup: endpoint, region and credentials_file are for a bucket; set to: s3://BUCKET/PREFIX")
	k.checkEndpoint(&b.Endpoint, "backup")
	for i, recipient := range b.EncryptTo {
		_, err := age.ParseRecipients(strings.NewReader(recipient))
		k.failIf(err != nil, &b.EncryptTo[i], "backup: encrypt_to takes public keys of age, which start with age1; `age-keygen -o FILE` prints one")
	}
	k.failIf(c.DNS.RFC2136 != nil && c.DNS.Route53 != nil, &c.DNS.Route53, "dns has both rfc2136 and route53; keep one")
	if p := c.DNS.RFC2136; p != nil {
		k.checkHost(&p.Server, "dns: server")
	}
	if p := c.DNS.Route53; p != nil {
		k.checkEndpoint(&p.Endpoint, "dns")
		k.failIf(p.ZoneIDs != nil && len(p.ZoneIDs) == 0, &p.ZoneIDs, "dns: zone_ids is empty; list the hosted zone of base_domain")
	}
}

// checkPublicKey shows nothing of the text, which may be a private key.
func (k checker) checkPublicKey(text *string, key, mend string) {
	*text = strings.TrimSpace(*text)
	_, _, _, _, err := ssh.ParseAuthorizedKey([]byte(*text))
	k.failIf(err != nil || strings.ContainsAny(*text, "\r\n"), text, "%s: this is not a public SSH key; %s", key, mend)
}

func (k checker) checkHost(host *string, key string) {
	_, err := netip.ParseAddr(*host)
	if _, given := k.Place(host); given && err != nil && !dnsName.MatchString(strings.ToLower(strings.TrimSuffix(*host, "."))) {
		k.failIf(true, host, "%s %s is neither a name nor an address; write only that, and a port under port", key, yamlin.Quote(*host))
	}
}

func (k checker) checkEndpoint(endpoint *string, in string) {
	u, err := url.Parse(*endpoint)
	k.failIf(*endpoint != "" && (err != nil || !IsURL(*endpoint) || u.Host == "" || u.User != nil || strings.Trim(u.Path, "/") != ""), endpoint,
		"%s: endpoint must be a URL with no user and no path, such as https://storage.example.com:9000", in)
}
