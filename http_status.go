package main

// net/http defines these, but its initializers would add 170 kB to each worker.

const (
	statusOK                  = 200
	statusNoContent           = 204
	statusPartialContent      = 206
	statusMovedPermanently    = 301
	statusNotModified         = 304
	statusBadRequest          = 400
	statusForbidden           = 403
	statusNotFound            = 404
	statusMethodNotAllowed    = 405
	statusRequestTimeout      = 408
	statusPreconditionFailed  = 412
	statusContentTooLarge     = 413
	statusURITooLong          = 414
	statusRangeNotSatisfiable = 416
	statusExpectationFailed   = 417
	statusHeadersTooLarge     = 431
	statusInternalServerError = 500
	statusNotImplemented      = 501
	statusServiceUnavailable  = 503
	statusGatewayTimeout      = 504
	statusVersionNotSupported = 505
)

// reasonPhrases has the phrases of RFC 9110 and RFC 6585. Other statuses get an empty phrase.
var reasonPhrases = [600]string{
	200: "OK", 201: "Created", 202: "Accepted", 203: "Non-Authoritative Information", 204: "No Content",
	205: "Reset Content", 206: "Partial Content",
	300: "Multiple Choices", 301: "Moved Permanently", 302: "Found", 303: "See Other", 304: "Not Modified",
	307: "Temporary Redirect", 308: "Permanent Redirect",
	400: "Bad Request", 401: "Unauthorized", 402: "Payment Required", 403: "Forbidden", 404: "Not Found",
	405: "Method Not Allowed", 406: "Not Acceptable", 407: "Proxy Authentication Required", 408: "Request Timeout",
	409: "Conflict", 410: "Gone", 411: "Length Required", 412: "Precondition Failed", 413: "Content Too Large",
	414: "URI Too Long", 415: "Unsupported Media Type", 416: "Range Not Satisfiable", 417: "Expectation Failed",
	421: "Misdirected Request", 422: "Unprocessable Content", 426: "Upgrade Required", 428: "Precondition Required",
	429: "Too Many Requests", 431: "Request Header Fields Too Large",
	500: "Internal Server Error", 501: "Not Implemented", 502: "Bad Gateway", 503: "Service Unavailable",
	504: "Gateway Timeout", 505: "HTTP Version Not Supported", 511: "Network Authentication Required",
}
