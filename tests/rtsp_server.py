"""GStreamer's RTSP server on loopback: rtsp_server.py CLIP.mkv [USER:PASSWORD]

It prints its port, and plays the clip's H.264 in real time to each client of /cam, without
encoding anything. ctypes spares the packages of GStreamer's own Python bindings.
"""

import ctypes
import sys

LIBRARY = ctypes.CDLL("libgstrtspserver-1.0.so.0")
TCP, DIGEST = 4, 2


def call(name: str, *arguments: object) -> ctypes.c_void_p:
    function = getattr(LIBRARY, name)
    function.restype = ctypes.c_void_p
    return ctypes.c_void_p(function(*(a.encode() if isinstance(a, str) else a for a in arguments)))


def require_login(server: object, factory: object, user: str, password: str) -> None:
    permissions = call("gst_rtsp_permissions_new")
    for right in ("media.factory.access", "media.factory.construct"):
        call("gst_rtsp_permissions_add_permission_for_role", permissions, "viewer", right, 1)
    call("gst_rtsp_media_factory_set_permissions", factory, permissions)
    token, auth = call("gst_rtsp_token_new_empty"), call("gst_rtsp_auth_new")
    call("gst_rtsp_token_set_string", token, "media.factory.role", "viewer")
    call("gst_rtsp_auth_set_supported_methods", auth, DIGEST)
    call("gst_rtsp_auth_add_digest", auth, user, password, token)
    call("gst_rtsp_server_set_auth", server, auth)


def main(clip: str, login: str = "") -> None:
    call("gst_init", None, None)
    server, factory = call("gst_rtsp_server_new"), call("gst_rtsp_media_factory_new")
    pipeline = f'( filesrc location="{clip}" ! matroskademux ! rtph264pay name=pay0 pt=96 )'
    call("gst_rtsp_media_factory_set_launch", factory, pipeline)
    call("gst_rtsp_media_factory_set_protocols", factory, TCP)
    if login:
        require_login(server, factory, *login.split(":", 1))
    mounts = call("gst_rtsp_server_get_mount_points", server)
    call("gst_rtsp_mount_points_add_factory", mounts, "/cam", factory)
    call("gst_rtsp_server_set_address", server, "127.0.0.1")
    call("gst_rtsp_server_set_service", server, "0")
    call("gst_rtsp_server_attach", server, None)
    print(LIBRARY.gst_rtsp_server_get_bound_port(server), flush=True)
    call("g_main_loop_run", call("g_main_loop_new", None, 0))


if __name__ == "__main__":
    main(*sys.argv[1:])
