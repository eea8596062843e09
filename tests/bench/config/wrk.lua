-- Sends the request in the file named after "--", and prints the summary as one line of JSON.
function init(args)
  local text = assert(io.open(args[1], "rb")):read("*a")
  -- wrk calls this once to build its request. A request() function would be called for each request.
  wrk.format = function() return text end
end

function done(summary, latency)
  local errors = summary.errors
  io.write(string.format(
    '\n{"Requests":%d,"Bytes":%d,"Elapsed":%d,"P99":%d,"BadStatus":%d,"SocketErrors":%d}',
    summary.requests, summary.bytes, summary.duration, latency:percentile(99), errors.status,
    errors.connect + errors.read + errors.write + errors.timeout))
end
