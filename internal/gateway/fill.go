package gateway

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// fill returns the frame of a reply, changed if need be. more reserves memory for records.
func (p *pipe) fill(ctx context.Context, request kmsg.Request, frame []byte, loans *loans, more func(int64) error) ([]byte, error) {
	body := kbin.Reader{Src: frame[8:]}
	_, isVersions := request.(*kmsg.ApiVersionsRequest)
	if isVersions && (request.GetVersion() > request.MaxVersion() || len(body.Src) < 2 || body.Src[0]|body.Src[1] != 0) {
		return frame, nil // a refusal, in another version's form
	}
	if request.IsFlexible() && !isVersions {
		kmsg.SkipTags(&body)
	}
	response := request.ResponseKind()
	if err := errors.Join(body.Complete(), response.ReadFrom(body.Src)); err != nil {
		return nil, err
	}
	var changed bool
	var added int
	var err error
	switch request := request.(type) {
	case *kmsg.ApiVersionsRequest:
		changed = limitVersions(response.(*kmsg.ApiVersionsResponse))
	case *kmsg.FetchRequest:
		changed, err = p.fillFetch(ctx, request, response.(*kmsg.FetchResponse), loans, more)
		added = loans.bytes
	case *kmsg.ListOffsetsRequest:
		changed = p.fillOffsets(ctx, request, response.(*kmsg.ListOffsetsResponse))
	case *kmsg.OffsetForLeaderEpochRequest:
		changed = p.fillEpochs(ctx, request, response.(*kmsg.OffsetForLeaderEpochResponse))
	case *kmsg.DeleteRecordsRequest:
		changed = p.recordDeletes(ctx, request, response.(*kmsg.DeleteRecordsResponse))
	}
	if err != nil || !changed {
		return frame, err
	}
	header := len(frame) - len(body.Src)
	return sized(response.AppendTo(append(loans.borrow(added), frame[:header]...))), nil
}
