package tierd.kafka;

import java.io.IOException;
import java.net.SocketTimeoutException;
import java.nio.ByteBuffer;
import java.util.ArrayDeque;
import java.util.Deque;
import java.util.HashSet;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.concurrent.TimeUnit;
import java.util.function.Function;
import org.apache.kafka.common.config.ConfigException;

/** One half of the shim's way to the daemon: a pool of connections, each begun with its settings. */
final class Link implements AutoCloseable {
    private static final long START_PATIENCE_MS = 60_000;
    private static final long CALL_PATIENCE_MS = 2_000;
    private static final long RETRY_MS = 50;
    private static final long PING_MS = 500;
    private static final int MAX_IDLE = 32;

    private final boolean isStorage;

    // Guarded by this.
    private final Deque<Connection> idle = new ArrayDeque<>();
    private final Set<Connection> open = new HashSet<>();
    private Daemon daemon;
    private Wire hello;
    private Thread presence;
    private boolean closed;

    Link(boolean isStorage) {
        this.isStorage = isStorage;
    }

    /** Throws if the daemon refuses the settings. A daemon that runs apart may come later. */
    void configure(Map<String, ?> configs) {
        Map<String, String> settings = new TreeMap<>();
        configs.forEach((key, value) -> settings.put(key, value == null ? "" : value.toString()));
        Daemon joined;
        synchronized (this) {
            if (closed || daemon != null) {
                throw new IllegalStateException("tierd: the plugin is already configured, or closed");
            }
            daemon = joined = new Daemon(settings, isStorage);
            hello = new Wire(Wire.Op.HELLO).int32(Wire.VERSION).text(daemon.token())
                .flag(isStorage).flag(daemon.isPaired()).int32(settings.size());
            settings.forEach((key, value) -> hello.text(key).text(value));
        }
        try {
            release(acquire(joined.isSupervised() ? START_PATIENCE_MS : 0));
        } catch (Failure e) {
            if (e.status != Wire.Status.RETRY || joined.isSupervised()) {
                close();
                ConfigException refusal = new ConfigException(e.getMessage());
                refusal.setStackTrace(new StackTraceElement[0]);
                throw refusal;
            }
        }
        synchronized (this) {
            if (!closed) {
                presence = Daemon.startThread("presence", this::stayPresent);
            }
        }
    }

    /** Whether the other half of the plugin is ours too. */
    synchronized boolean isPaired() {
        return daemon != null && daemon.isPaired();
    }

    /** Makes one call, and reads its reply, which is valid only while {@code read} runs. */
    <T> T call(Wire request, Function<ByteBuffer, T> read) throws Failure {
        Connection connection = acquire(CALL_PATIENCE_MS);
        try {
            return read.apply(connection.call(request));
        } catch (IOException e) {
            discard(connection);
            throw broken(e);
        } finally {
            release(connection);
        }
    }

    void call(Wire request) throws Failure {
        call(request, reply -> reply);
    }

    private Failure broken(IOException e) {
        if (e instanceof SocketTimeoutException) {
            daemon().reportFrozen();
        }
        return new Failure(Wire.Status.RETRY, "no answer from the daemon at " + daemon().socket() + ": " + e);
    }

    private synchronized Daemon daemon() {
        return daemon;
    }

    /** Waits for a daemon that is starting, but never sends a call twice. */
    private Connection acquire(long patienceMs) throws Failure {
        long deadline = System.nanoTime() + TimeUnit.MILLISECONDS.toNanos(patienceMs);
        while (true) {
            Connection connection = takeIdle();
            try {
                return connection != null ? connection : connect();
            } catch (IOException e) {
                if (System.nanoTime() - deadline >= 0 || !pause(RETRY_MS)) {
                    throw broken(e);
                }
            }
        }
    }

    private synchronized Connection takeIdle() throws Failure {
        if (closed || daemon == null) {
            throw new Failure(Wire.Status.RETRY, "the plugin is not running");
        }
        for (Connection connection; (connection = idle.poll()) != null; discard(connection)) {
            if (connection.isAlive()) {
                return connection;
            }
        }
        return null;
    }

    private Connection connect() throws IOException, Failure {
        Connection connection = new Connection(daemon().socket());
        Wire greeting;
        synchronized (this) {
            greeting = hello;
            open.add(connection);
            if (closed) {
                connection.close();
            }
        }
        try {
            connection.call(greeting);
            return connection;
        } catch (IOException | Failure e) {
            discard(connection);
            throw e;
        }
    }

    private synchronized void release(Connection connection) {
        if (open.contains(connection) && idle.size() < MAX_IDLE) {
            idle.push(connection);
        } else {
            discard(connection);
        }
    }

    private synchronized void discard(Connection connection) {
        open.remove(connection);
        connection.close();
    }

    /** Gives a daemon that has restarted its settings at once, and collects its log lines. */
    private void stayPresent() {
        boolean lost = false;
        do {
            try {
                call(new Wire(Wire.Op.PING), Wire::restAsText).lines().forEach(Daemon::log);
                if (lost) {
                    Daemon.LOG.info("tierd: the daemon answers again");
                }
                lost = false;
            } catch (Failure e) {
                if (!lost && !Thread.currentThread().isInterrupted()) {
                    Daemon.LOG.error("{}; tiering waits until it does answer. If it runs apart, start `tierd serve`", e.getMessage());
                }
                lost = true;
            }
        } while (pause(PING_MS));
    }

    /** Returns false if this thread is interrupted, which it then stays. */
    private static boolean pause(long ms) {
        try {
            Thread.sleep(ms);
            return true;
        } catch (InterruptedException e) {
            Thread.currentThread().interrupt();
            return false;
        }
    }

    @Override
    public void close() {
        Daemon joined;
        synchronized (this) {
            if (closed) {
                return;
            }
            closed = true;
            joined = daemon;
            if (presence != null) {
                presence.interrupt();
            }
            open.forEach(Connection::close);
            open.clear();
            idle.clear();
        }
        if (joined != null) {
            joined.leave();
        }
    }
}
