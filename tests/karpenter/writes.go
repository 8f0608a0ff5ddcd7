package main

import (
	"io"
	"net/http"
)

// announceWrites tells the testbed of each patch and deletion before it is sent. By answering late, a test can delay
// one as a slow network would, and so win a race against Karpenter every time.
func (c cloud) announceWrites(next http.RoundTripper) http.RoundTripper {
	return announcer{cloud: c, next: next}
}

type announcer struct {
	cloud cloud
	next  http.RoundTripper
}

func (a announcer) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.Method == http.MethodPatch || request.Method == http.MethodDelete {
		if err := a.announce(request); err != nil {
			return nil, err
		}
	}
	return a.next.RoundTrip(request)
}

func (a announcer) announce(request *http.Request) error {
	write := map[string]string{"method": request.Method, "path": request.URL.Path, "body": ""}
	if request.GetBody != nil {
		reader, err := request.GetBody()
		if err != nil {
			return err
		}
		body, err := io.ReadAll(reader)
		if err != nil {
			return err
		}
		write["body"] = string(body)
	}
	return a.cloud.call(request.Context(), http.MethodPost, "/writes", write, nil)
}
