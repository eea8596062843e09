package tests

import "testing"

func TestStoredStreamErrorsDoNotReachNextRequest(t *testing.T) {
	t.Parallel()
	if runPHP(t, `echo json_encode(function_exists('stream_last_errors'));`).stdout == "false" {
		t.Skip("stream_last_errors() requires PHP 8.6")
	}
	c := startServer(t, worker.newAppOptions(`
		if (isset($_GET['fail'])) {
			fopen('/secret/missing', 'r', context: stream_context_create(['stream' => ['error_mode' => StreamErrorMode::Silent]]));
		}
		echo count(stream_last_errors());`, serverOptions{})).dial()
	expectEqual(t, "errors in the failing request", c.get("/?fail").body, "1")
	expectEqual(t, "errors in the next request", c.get("/").body, "0")
}
