# The server's settings. It listens on loopback, so this is the address of the TLS proxy in front of it.
public_url: https://onbeat.example.com
retention: 30d
drain_timeout: 25s
