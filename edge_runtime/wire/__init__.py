"""What the server and the client share: messages and their limits, addresses and TLS files."""

MAX_MESSAGE_BYTES = 4 * 2**20
MAX_REPLY_BYTES = 64 * 2**20
MAX_ROWS = 8192  # updates or windows in one message
MAX_ID_LENGTH = 128
MAX_UNANSWERED = 32  # messages of one writer whose replies are kept

SOURCE_HEADER = "iderdl-source"  # by which a proxy keeps a source on one server
CERTIFICATE_HEADER = "iderdl-certificate"  # in which a proxy passes on its client's
