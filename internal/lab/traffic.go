package lab

import (
	"bufio"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"
)

const requestTimeout = 10 * time.Second

// Get fetches url on a new connection.
func (h *Host) Get(url string) (status int, body string, err error) {
	client := http.Client{Timeout: requestTimeout, Transport: &http.Transport{
		DialContext: h.Dial, DisableKeepAlives: true,
		TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, // stand-ins sign their own certificate
	}}
	response, err := client.Get(url)
	if err != nil {
		return 0, "", err
	}
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	return response.StatusCode, string(data), err
}

// Ask asks the stand-in behind url who it is.
func (h *Host) Ask(url string) (Answer, error) {
	var answer Answer
	_, body, err := h.Get(url)
	if err == nil {
		err = json.Unmarshal([]byte(body), &answer)
	}
	return answer, err
}

// Load is a steady run of requests, each on a new connection.
type Load struct {
	stop     context.CancelFunc
	workers  sync.WaitGroup
	answered atomic.Int64

	mu       sync.Mutex
	failures []error
}

// StartLoad sends requests to url until Stop, and for five minutes at most.
func (h *Host) StartLoad(url string) *Load {
	return h.StartCalls(func() error {
		_, err := h.Ask(url)
		return err
	}, 4)
}

// StartCalls is StartLoad for any request. Each worker makes up to 100 a second.
func (h *Host) StartCalls(request func() error, workers int) *Load {
	ctx, stop := context.WithTimeout(context.Background(), 5*time.Minute)
	load := &Load{stop: stop}
	for range workers {
		load.workers.Go(func() {
			pace := time.NewTicker(10 * time.Millisecond)
			defer pace.Stop()
			for ; ctx.Err() == nil; <-pace.C {
				if err := request(); err != nil {
					load.mu.Lock()
					load.failures = append(load.failures, fmt.Errorf("%s: %w", time.Now().Format("15:04:05.000"), err))
					load.mu.Unlock()
				} else {
					load.answered.Add(1)
				}
			}
		})
	}
	h.lab.T.Cleanup(func() { load.Stop() })
	return load
}

// Answered counts the requests that succeeded so far.
func (l *Load) Answered() int { return int(l.answered.Load()) }

// Stop returns the failures, once the last request has ended.
func (l *Load) Stop() []error {
	l.stop()
	l.workers.Wait()
	return l.failures
}

// Stream is a connection that is held open to a plain stand-in.
type Stream struct {
	Answer
	conn   net.Conn
	reader *bufio.Reader
}

// OpenStream opens a Stream that lasts until Close, or the lab's end.
func (h *Host) OpenStream(address netip.AddrPort) *Stream {
	h.lab.T.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), requestTimeout)
	defer cancel()
	conn, err := h.Dial(ctx, "tcp", address.String())
	h.lab.must(err)
	s := &Stream{conn: conn, reader: bufio.NewReader(conn)}
	h.lab.T.Cleanup(s.Close)
	greeting, err := s.exchange("GET /stream HTTP/1.1\r\nHost: lab\r\n\r\n")
	h.lab.must(errors.Join(err, json.Unmarshal([]byte(greeting), &s.Answer)))
	return s
}

func (s *Stream) exchange(text string) (string, error) {
	if err := s.conn.SetDeadline(time.Now().Add(requestTimeout)); err != nil {
		return "", err
	}
	if _, err := io.WriteString(s.conn, text); err != nil {
		return "", err
	}
	return s.reader.ReadString('\n')
}

// Ping proves that the stream still works both ways.
func (s *Stream) Ping() error {
	echo, err := s.exchange("ping\n")
	if err == nil && echo != "ping\n" {
		err = fmt.Errorf("the echo was %q", echo)
	}
	return err
}

// Close ends the stream.
func (s *Stream) Close() { s.conn.Close() }
