package tierd.kafka;

import org.apache.kafka.common.errors.ReplicaNotAvailableException;
import org.apache.kafka.server.log.remote.storage.RemoteStorageException;

/** A call that did not succeed. */
final class Failure extends Exception {
    private static final long serialVersionUID = 1;

    final Wire.Status status;

    Failure(Wire.Status status, String message) {
        super("tierd: " + message, null, false, false);
        this.status = status;
    }

    /**
     * Throws the one exception that makes both the broker and its clients retry quietly, if this
     * failure may pass. Otherwise it returns the exception for the caller to throw.
     */
    RemoteStorageException retryOrFail() {
        if (status == Wire.Status.RETRY) {
            throw retry();
        }
        return fail();
    }

    ReplicaNotAvailableException retry() {
        return new ReplicaNotAvailableException(getMessage());
    }

    /** It has no stack trace: the message says all, and the broker logs every one. */
    RemoteStorageException fail() {
        RemoteStorageException e = new RemoteStorageException(getMessage());
        e.setStackTrace(new StackTraceElement[0]);
        return e;
    }
}
