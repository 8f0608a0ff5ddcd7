package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/awslabs/operatorpkg/status"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	"sigs.k8s.io/karpenter/pkg/test/v1alpha1"
)

const (
	typeName = "simulated"
	zone     = "zone-1"
)

// What every simulated kubelet reports.
var capacity = corev1.ResourceList{
	corev1.ResourceCPU:    resource.MustParse("16"),
	corev1.ResourceMemory: resource.MustParse("64Gi"),
	corev1.ResourcePods:   resource.MustParse("110"),
}

// A claim gets the first of these that it allows.
var capacityTypes = []string{v1.CapacityTypeOnDemand, v1.CapacityTypeSpot}

// provider offers one type of machine in one zone. Its node class has no settings, so it finds no drift of its own.
type provider struct {
	cloud      cloud
	toleration time.Duration
}

func machineLabels(capacityType string) map[string]string {
	return map[string]string{
		corev1.LabelInstanceTypeStable: typeName,
		corev1.LabelArchStable:         "amd64",
		corev1.LabelOSStable:           "linux",
		corev1.LabelTopologyZone:       zone,
		v1.CapacityTypeLabelKey:        capacityType,
	}
}

func (p *provider) GetInstanceTypes(context.Context, *v1.NodePool) ([]*cloudprovider.InstanceType, error) {
	machine := &cloudprovider.InstanceType{
		Name:         typeName,
		Requirements: scheduling.NewLabelRequirements(machineLabels(v1.CapacityTypeOnDemand)),
		Capacity:     capacity,
		Overhead:     &cloudprovider.InstanceTypeOverhead{},
	}
	machine.Requirements[v1.CapacityTypeLabelKey] = scheduling.NewRequirement(v1.CapacityTypeLabelKey, corev1.NodeSelectorOpIn, capacityTypes...)
	for _, capacityType := range capacityTypes {
		where := map[string]string{corev1.LabelTopologyZone: zone, v1.CapacityTypeLabelKey: capacityType}
		offering := &cloudprovider.Offering{Requirements: scheduling.NewLabelRequirements(where), Price: 1, Available: true}
		machine.Offerings = append(machine.Offerings, offering)
	}
	return []*cloudprovider.InstanceType{machine}, nil
}

func (p *provider) Create(ctx context.Context, claim *v1.NodeClaim) (*v1.NodeClaim, error) {
	allowed := scheduling.NewNodeSelectorRequirementsWithMinValues(claim.Spec.Requirements...).Get(v1.CapacityTypeLabelKey)
	choice := slices.IndexFunc(capacityTypes, allowed.Has)
	if choice < 0 {
		return nil, cloudprovider.NewInsufficientCapacityError(errors.New("no such capacity type"))
	}
	it := instance{
		Name:       claim.Name,
		ProviderID: "testbed:///" + claim.Name,
		Labels:     machineLabels(capacityTypes[choice]),
		Taints:     slices.Concat([]corev1.Taint{v1.UnregisteredNoExecuteTaint}, claim.Spec.Taints, claim.Spec.StartupTaints),
	}
	maps.Copy(it.Labels, claim.Labels)
	if err := p.cloud.launch(ctx, it); err != nil {
		return nil, err
	}
	return it.claim(), nil
}

func (p *provider) Delete(ctx context.Context, claim *v1.NodeClaim) error {
	return p.cloud.terminate(ctx, claim.Name)
}

func (p *provider) Get(ctx context.Context, providerID string) (*v1.NodeClaim, error) {
	claims, err := p.List(ctx)
	if err != nil {
		return nil, err
	}
	for _, claim := range claims {
		if claim.Status.ProviderID == providerID {
			return claim, nil
		}
	}
	return nil, cloudprovider.NewNodeClaimNotFoundError(fmt.Errorf("%s is gone", providerID))
}

func (p *provider) List(ctx context.Context) (claims []*v1.NodeClaim, err error) {
	instances, err := p.cloud.instances(ctx)
	for _, it := range instances {
		claims = append(claims, it.claim())
	}
	return claims, err
}

func (p *provider) IsDrifted(context.Context, *v1.NodeClaim) (cloudprovider.DriftReason, error) {
	return "", nil
}

func (p *provider) RepairPolicies() (policies []cloudprovider.RepairPolicy) {
	for _, unready := range []corev1.ConditionStatus{corev1.ConditionFalse, corev1.ConditionUnknown} {
		policy := cloudprovider.RepairPolicy{ConditionType: corev1.NodeReady, ConditionStatus: unready, TolerationDuration: p.toleration}
		policies = append(policies, policy)
	}
	return policies
}

func (p *provider) Name() string {
	return "testbed"
}

func (p *provider) GetSupportedNodeClasses() []status.Object {
	return []status.Object{&v1alpha1.TestNodeClass{}}
}

func (it instance) claim() *v1.NodeClaim {
	return &v1.NodeClaim{
		ObjectMeta: metav1.ObjectMeta{Name: it.Name, Labels: it.Labels},
		Status:     v1.NodeClaimStatus{ProviderID: it.ProviderID, Capacity: capacity, Allocatable: capacity},
	}
}
