package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
)

// cloud is a client of the API in tests/src/karpenter/cloud.rs.
type cloud struct{ url string }

// An instance is named for its NodeClaim.
type instance struct {
	Name string `json:"name"`
	// The kubelet registers with these.
	ProviderID string            `json:"providerID"`
	Labels     map[string]string `json:"labels"`
	Taints     []corev1.Taint    `json:"taints"`
	// Whether the cloud has given notice that it takes the machine back.
	Interrupted bool `json:"interrupted"`
}

func (c cloud) launch(ctx context.Context, it instance) error {
	return c.call(ctx, http.MethodPost, "/instances", it, nil)
}

func (c cloud) terminate(ctx context.Context, name string) error {
	return c.call(ctx, http.MethodDelete, "/instances/"+name, nil, nil)
}

func (c cloud) instances(ctx context.Context) (all []instance, err error) {
	err = c.call(ctx, http.MethodGet, "/instances", nil, &all)
	return all, err
}

func (c cloud) call(ctx context.Context, method, path string, question, answer any) error {
	body, err := json.Marshal(question)
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, method, c.url+path, bytes.NewReader(body))
	if err != nil {
		return err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if body, err = io.ReadAll(response.Body); err != nil {
		return err
	}
	switch {
	case response.StatusCode == http.StatusGone:
		return cloudprovider.NewNodeClaimNotFoundError(fmt.Errorf("%s is gone", path))
	case response.StatusCode != http.StatusOK:
		return fmt.Errorf("%s %s: %s: %s", method, path, response.Status, body)
	case answer != nil:
		return json.Unmarshal(body, answer)
	}
	return nil
}
