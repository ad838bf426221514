"""A mail server on loopback that keeps what it is sent."""

import base64
import threading
from email import message_from_bytes, policy
from socketserver import StreamRequestHandler, ThreadingTCPServer


class MailServer(ThreadingTCPServer):
    """With `tls` it offers STARTTLS, and with `login` it takes mail only from that user and password."""

    daemon_threads = True

    def __init__(self, *, tls=None, login=None):
        super().__init__(("127.0.0.1", 0), _Session)
        self.port, self.tls, self.login = self.server_address[1], tls, login
        # Each is its recipients and the message.
        self.mails = []
        self.unknown = set()
        # While it is clear, the server accepts connections and says nothing.
        self.answering = threading.Event()
        self.answering.set()
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *_):
        self.answering.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """A client that has given up is no fault."""


class _Session(StreamRequestHandler):
    def say(self, *lines):
        self.connection.sendall("".join(f"{line}\r\n" for line in lines).encode())

    def handle(self):
        server, recipients, signed_in = self.server, [], not self.server.login
        server.answering.wait()
        self.say("220 ready")
        while line := self.rfile.readline().decode().strip():
            match line.split()[0].upper():
                case "EHLO":
                    self.say("250-hello", *["250-STARTTLS"] * bool(server.tls), "250 AUTH PLAIN")
                case "STARTTLS":
                    self.say("220 go on")
                    self.request = server.tls.wrap_socket(self.connection, server_side=True)
                    self.rfile.close()
                    self.setup()
                case "AUTH":
                    signed_in = tuple(base64.b64decode(line.split()[2]).decode().split("\0")[1:]) == server.login
                    self.say("235 welcome" if signed_in else "535 wrong password")
                case "RCPT":
                    known = (address := line.partition("<")[2].rstrip(">")) not in server.unknown
                    recipients += [address] * known
                    self.say("250 ok" if known else "550 no such user")
                case "DATA":
                    self.say("354 go on")
                    data = b"".join(each.removeprefix(b".") for each in iter(self.rfile.readline, b".\r\n"))
                    server.mails.append((recipients, message_from_bytes(data, policy=policy.default)))
                    self.say("250 queued")
                case "QUIT":
                    return self.say("221 bye")
                case _:
                    self.say("250 ok" if signed_in else "530 sign in first")
        return None

    def finish(self):
        super().finish()
        self.connection.close()
