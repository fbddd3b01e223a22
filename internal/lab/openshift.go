package lab

import (
	"cmp"
	"compress/gzip"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"time"

	"github.com/routedlb/routedlb/internal/lab/standin"
)

// OpenShift is the stand-in installer for the cluster ocp.example.test, its node image,
// and the real Kubernetes that its masters lead to. All that is served from the lab's router.
type OpenShift struct {
	standin.Settings
	// Dir is the installer's $STAND_IN_DIR.
	Dir string

	lab *Lab
	bin string
}

// Tools is where scripts/tools has put what it built.
func Tools(name string) string {
	home, _ := os.UserHomeDir()
	return filepath.Join(cmp.Or(os.Getenv("ROUTEDLB_TOOLS"), home+"/.cache/routedlb"), name)
}

// NewOpenShift starts nothing. bin holds the built stand-ins.
func (l *Lab) NewOpenShift(bin string) *OpenShift {
	l.T.Helper()
	bin, _ = filepath.Abs(bin)
	o := &OpenShift{Dir: filepath.Join(l.Dir, "openshift"), lab: l, bin: bin}
	key, _ := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "stand-in"}, NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(24 * time.Hour), IsCA: true, BasicConstraintsValid: true,
		DNSNames: []string{"*.ocp.example.test", "*.apps.ocp.example.test"}, IPAddresses: []net.IP{Internet.AsSlice()},
	}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, &key.PublicKey, key)
	private, failure := x509.MarshalECPrivateKey(key)
	l.must(errors.Join(err, failure))
	o.Settings = standin.Settings{
		API: netip.AddrPortFrom(Internet, 6443), AdminToken: rand.Text(), BootstrapToken: rand.Text(),
		Certificate: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}), Key: pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: private}),
	}
	o.saveSettings()
	if samples := os.Getenv("ROUTEDLB_SAMPLES"); samples != "" {
		schema, err := os.ReadFile(samples + "/crds/install.openshift.io_installconfigs.yaml")
		l.must(err)
		o.WriteFile("schema.yaml", string(schema))
	}
	return o
}

func (o *OpenShift) saveSettings() {
	settings, _ := json.Marshal(o.Settings)
	o.WriteFile("settings.json", string(settings))
}

// WriteFile writes a file in Dir.
func (o *OpenShift) WriteFile(name, text string) string {
	return o.lab.WriteFile("openshift/"+name, text)
}

// PullSecretAuth is the secret part of the stand-in pull secret.
const PullSecretAuth = "c3RhbmQtaW46c2VjcmV0"

// Equip gives v the installer and the pull secret that `lbcluster init` expects.
func (o *OpenShift) Equip(v *Hypervisor) {
	v.WriteFile("openshift-install", fmt.Sprintf("#!/bin/sh\nSTAND_IN_DIR=%s exec '%s/installer' \"$@\"\n", o.Dir, o.bin))
	v.WriteFile("pull-secret.json", `{"auths": {"registry.example.test": {"auth": "`+PullSecretAuth+`"}}}`)
}

// Kubeconfig writes one that leads straight to the API server, for the holder of token.
func (o *OpenShift) Kubeconfig(name, token string) string {
	return o.WriteFile(name+".kubeconfig", fmt.Sprintf(`{"apiVersion": "v1", "kind": "Config", "current-context": "it",
 "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}], "users": [{"name": "it", "user": {"token": %q}}],
 "clusters": [{"name": "it", "cluster": {"server": "https://%s", "certificate-authority": "%s/ca.crt"}}]}`, token, o.API, o.Dir))
}

// Kubectl runs that as the administrator.
func (o *OpenShift) Kubectl(stdin string, args ...string) (string, error) {
	return o.lab.Router.Try(stdin, append([]string{"kubectl", "--cache-dir", o.Dir + "/cache", "--kubeconfig", o.Dir + "/admin.kubeconfig"}, args...)...)
}

const nodeImageScript = `cd "$0"
mkdir extra; cp "$1/node" extra; (cd extra; echo node | cpio --quiet -o -H newc) > node.cpio
printf 'DEFAULT a\nLABEL a\nKERNEL kernel\nAPPEND initrd=initrd,node.cpi console=ttyS0 quiet mitigations=off\n' > syslinux.cfg
mkfs.vfat -C boot 65536; mcopy -i boot "$2/kernel" "$2/initrd" syslinux.cfg ::; mcopy -i boot node.cpio ::node.cpi; syslinux -i boot
mkdir -p root/usr/local/bin; for program in $3; do cp "$(command -v $program)" root/usr/local/bin; done
truncate -s 1100M disk; printf '2048,64M,c,*\n,,83\n' | sfdisk -q disk
dd conv=notrunc of=disk if="$(find /usr/lib/syslinux /usr/share/syslinux -name mbr.bin 2>/dev/null | head -n 1)"
dd conv=notrunc of=disk if=boot bs=1M seek=1
mkfs.ext4 -q -F -N 2048 -d root -E offset=$((65 << 20)) disk 1024M
qemu-img convert -O qcow2 disk node.qcow2; rm -r disk boot root`

// ServeNodeImage builds the image that stands in for RHCOS, and has the installer's stream data name it.
func (o *OpenShift) ServeNodeImage() {
	l := o.lab
	l.T.Helper()
	l.Router.Run("sh", "-ec", nodeImageScript, o.Dir, o.bin, Tools("guests"), map[bool]string{true: "etcd etcdctl"}[o.Members != nil])
	image, err := os.ReadFile(o.Dir + "/node.qcow2")
	file, failure := os.Create(o.Dir + "/node.qcow2.gz")
	l.must(errors.Join(err, failure))
	digest := sha256.New()
	packer, _ := gzip.NewWriterLevel(io.MultiWriter(file, digest), gzip.NoCompression)
	_, err = packer.Write(image)
	l.must(errors.Join(err, packer.Close(), file.Close()))
	server := &http.Server{Handler: http.FileServer(http.Dir(o.Dir)), ReadHeaderTimeout: time.Minute}
	listener := l.Router.Listen(netip.AddrPortFrom(Internet, 8080).String())
	go func() { _ = server.Serve(listener) }() // ends with the listener
	o.WriteFile("stream.json", fmt.Sprintf(`{"architectures": {"x86_64": {"artifacts": {"qemu": {"formats": {"qcow2.gz": {"disk":
 {"location": "http://%s/node.qcow2.gz", "sha256": "%x", "uncompressed-sha256": "%x"}}}}}}}}`, listener.Addr(), digest.Sum(nil), sha256.Sum256(image)))
}

// ClusterFile is one for the stand-ins, whose first domains lie in 192.168.11.0/24 and on. deb is the agent's package.
func ClusterFile(domains, masters, workers, infra int, deb string) string {
	text := "cluster_name: ocp\nbase_domain: example.test\ncluster_id: 1\nopenshift_installer: ./openshift-install\ndomain_type: qemu\n" +
		"api_vip: 192.168.100.240\ningress_vip: 192.168.100.250\nfailure_domains:\n"
	for i := 1; i <= domains; i++ {
		text += fmt.Sprintf("  - {name: rack%d, cidr: 192.168.%d.0/24}\n", i, 10+i)
	}
	const size = "cpu: 1, memory: 1, disk_size: 2"
	return text + fmt.Sprintf("master: {count: %d, %s}\nworker: {count: %d, %[2]s}\ninfra: {count: %[4]d, %[2]s}\nbootstrap: {%[2]s}\nloadbalancer: {%[2]s, image: %[5]q, package: %[6]q}\n",
		masters, size, workers, infra, Tools("guests/loadbalancer.qcow2"), deb)
}
