package doctor

import (
	"context"
	"fmt"
	"net"
	"strings"
	"time"

	"github.com/tierd/tierd/internal/config"
	"github.com/tierd/tierd/internal/kafka/admin"
)

const gatewayTimeout = time.Second

// A mode has the checks and the advice that differ between plugin mode and offload mode.
type mode interface {
	name() string
	// settingsErrors returns what is wrong with the settings. Some of the errors may be nil.
	settingsErrors(settings config.Server) []error
	// speedAdvice names a setting of the broker's that slows reads from the bucket, or is empty.
	speedAdvice(settings config.Server) string
	// checkInstallation checks what the broker needs on its machine.
	checkInstallation(ctx context.Context, c *checker, version string)
	// checkGateway is called once the broker has answered.
	checkGateway(c *checker)

	// howToTier is the setting that makes a topic tiered.
	howToTier() string
	// whyNotTiered is said of a topic that sets local.retention.*, and is not tiered all the same.
	whyNotTiered() string
	// whatClosesASilentSegment says what becomes of the open segment of a topic that gets no writes.
	whatClosesASilentSegment() string
	// howToStartDaemon is what the user does to start the daemon.
	howToStartDaemon() string
	// expiresAgainstPolicy reports whether a tiered topic loses records that its cleanup.policy says to keep.
	expiresAgainstPolicy(topic admin.Settings) bool
}

// modeOf is the one place in this package that asks which mode it is.
func modeOf(settings config.Server) mode {
	if settings.Offload {
		return offloadMode{}
	}
	return pluginMode{}
}

type pluginMode struct{}

func (pluginMode) name() string { return "plugin mode" }

func (pluginMode) settingsErrors(settings config.Server) []error {
	var errs []error
	if !strings.EqualFold(settings.Get("remote.log.storage.system.enable"), "true") {
		errs = append(errs, fmt.Errorf("tiering is off; set remote.log.storage.system.enable=true for the plugin, "+
			"or %sgateway.listen for offload mode", config.StoragePrefix))
	}
	return append(errs, settings.StorageError, settings.MetadataError, checkManagers(settings))
}

func (pluginMode) speedAdvice(settings config.Server) string {
	return sendBufferAdvice(settings.Get(sendBufferKey), sendBufferLimit())
}

func (pluginMode) checkInstallation(ctx context.Context, c *checker, version string) {
	jar := c.checkJar("remote.log.storage.manager.class.path", config.StorageClass)
	if !c.Config.KafkasManager() {
		c.checkJar("remote.log.metadata.manager.class.path", config.MetadataClass)
	}
	c.checkDaemon(ctx, jar, version)
	c.checkJava(ctx)
}

// checkGateway has nothing to check, as clients reach the broker itself.
func (pluginMode) checkGateway(*checker) {}

func (pluginMode) howToTier() string { return "remote.storage.enable=true" }

func (pluginMode) whyNotTiered() string {
	return "sets local.retention.*, and is not tiered; set remote.storage.enable=true on it"
}

func (pluginMode) whatClosesASilentSegment() string {
	return "With no writes, local.retention.ms closes the segment"
}

func (pluginMode) howToStartDaemon() string { return "restart the broker with these settings" }

func (pluginMode) expiresAgainstPolicy(topic admin.Settings) bool {
	unlimited := topic.Get("retention.ms") == "-1" && topic.Get("retention.bytes") == "-1"
	return !topic.Deletes() && !unlimited
}

type offloadMode struct{}

func (offloadMode) name() string { return "offload mode" }

func (offloadMode) settingsErrors(settings config.Server) []error {
	_, _, err := config.ParseOffload(settings.File)
	return []error{err}
}

// speedAdvice has none, as the gateway sends the old records, and they never pass the broker.
func (offloadMode) speedAdvice(config.Server) string { return "" }

// checkInstallation has nothing to check, as the broker loads and starts nothing of tierd's.
func (offloadMode) checkInstallation(context.Context, *checker, string) {}

func (offloadMode) checkGateway(c *checker) {
	const check = "gateway"
	address := c.Config.Get(config.StoragePrefix + "gateway.listen")
	conn, err := net.DialTimeout("tcp", address, gatewayTimeout)
	if err != nil {
		c.add(check, Fail, "the broker runs, and nothing listens on %s, so its clients wait; run `tierd offload`", address)
		return
	}
	_ = conn.Close()
	c.add(check, OK, "it listens on %s", address)
}

func (offloadMode) howToTier() string { return "local.retention.ms" }

func (offloadMode) whyNotTiered() string {
	return "is not tiered, as it is compacted or internal, or sets remote.log.copy.disable; remove that, or local.retention.*, from it"
}

func (offloadMode) whatClosesASilentSegment() string { return "With no writes, the segment stays open" }

func (offloadMode) howToStartDaemon() string { return "run `tierd offload`" }

// expiresAgainstPolicy is never true, as tierd expires the records itself, and follows the policy.
func (offloadMode) expiresAgainstPolicy(admin.Settings) bool { return false }
