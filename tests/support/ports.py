import socket

_reserved_sockets = []


def reserve_port():
    """Return a port that is bound but not listening, so a server can bind it repeatedly and no other test gets it."""
    _reserved_sockets.append(reserved_socket := socket.socket())
    reserved_socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    reserved_socket.bind(("127.0.0.1", 0))
    return reserved_socket.getsockname()[1]
