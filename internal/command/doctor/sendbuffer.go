package doctor

import (
	"cmp"
	"fmt"
	"os"
	"strconv"
	"strings"
)

const (
	sendBufferKey     = "socket.send.buffer.bytes"
	kafkasSendBuffer  = "102400"
	kernelsSendBuffer = "-1"
	// enoughSendBuffer is near what the kernel reaches by itself: Linux doubles a size that is asked for, and else grows to 4 MiB.
	enoughSendBuffer = 1 << 20
)

// sendBufferAdvice returns "" if the broker's sockets can take large writes. A broker sends local records straight from
// their file. But a remote reply lies on its heap, and the JVM copies all that is left of it for each write to the socket.
// kernelLimit is what [sendBufferLimit] returns.
func sendBufferAdvice(value string, kernelLimit int64) string {
	if value == kernelsSendBuffer {
		return ""
	}
	cause := fmt.Sprintf("%s is %s", sendBufferKey, cmp.Or(value, "missing, and so "+kafkasSendBuffer))
	size, err := strconv.ParseInt(value, 10, 32)
	if err == nil && size >= enoughSendBuffer {
		if kernelLimit == 0 || kernelLimit >= enoughSendBuffer {
			return ""
		}
		cause += fmt.Sprintf(", but net.core.wmem_max cuts it to %d", kernelLimit)
	}
	return fmt.Sprintf("%s, which slows reads from the bucket, as the broker copies the rest of a reply for each write to a socket; "+
		"set %s=%s, and restart the broker", cause, sendBufferKey, kernelsSendBuffer)
}

// sendBufferLimit returns the largest send buffer that a program may ask for, or 0 if the system does not say.
// The limit does not apply to a buffer that the kernel sizes itself.
func sendBufferLimit() int64 {
	text, err := os.ReadFile("/proc/sys/net/core/wmem_max")
	if err != nil {
		return 0
	}
	limit, _ := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64)
	return limit
}
