package main

import (
	"errors"
	"io"
	"net"
	"os"
	"os/exec"
	"strings"

	"golang.org/x/crypto/ssh"
)

// serveSSH runs commands for core, with the host key that Ignition wrote and the install-config's login key.
func (n *node) serveSSH() {
	settings := &ssh.ServerConfig{PublicKeyCallback: func(who ssh.ConnMetadata, key ssh.PublicKey) (*ssh.Permissions, error) {
		if who.User() != "core" || !strings.Contains(n.SSHKey, strings.TrimSpace(string(ssh.MarshalAuthorizedKey(key)))) {
			return nil, errors.New("not the install-config's key")
		}
		return &ssh.Permissions{}, nil
	}}
	settings.AddHostKey(must(ssh.ParsePrivateKey(must(os.ReadFile(root + "/etc/ssh/ssh_host_ed25519_key")))))
	listener := must(net.Listen("tcp", ":22"))
	for {
		conn := must(listener.Accept())
		go func() {
			defer conn.Close()
			if _, channels, requests, err := ssh.NewServerConn(conn, settings); err == nil {
				go ssh.DiscardRequests(requests)
				for offer := range channels {
					runSession(offer)
				}
			}
		}()
	}
}

// runSession ignores its errors, which the client sees.
func runSession(offer ssh.NewChannel) {
	channel, requests, err := offer.Accept()
	if err != nil {
		return
	}
	defer channel.Close()
	for request := range requests {
		var asked struct{ Command string }
		wanted := request.Type == "exec" && ssh.Unmarshal(request.Payload, &asked) == nil
		if _ = request.Reply(wanted, nil); wanted {
			cmd := exec.Command("/bin/sh", "-c", asked.Command)
			cmd.Stdout, cmd.Stderr = channel, channel.Stderr()
			input := must(cmd.StdinPipe())
			go func() {
				_, _ = io.Copy(input, channel)
				input.Close()
			}()
			_ = cmd.Run()
			_, _ = channel.SendRequest("exit-status", false, ssh.Marshal(struct{ Code uint32 }{uint32(cmd.ProcessState.ExitCode())}))
			return
		}
	}
}
