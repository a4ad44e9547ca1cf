"""Lets in only the browser that opened the link, and limits what its page may do."""

from hmac import compare_digest

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; object-src 'none'; "
    "form-action 'self'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-DNS-Prefetch-Control": "off",
    "Cache-Control": "no-store",
}


def guard(port: int, token: str) -> Middleware:
    # Browsers share a host's cookies among its ports, so two workshops need two names.
    cookie = f"promptlang-workshop-{port}"
    hosts = {f"{name}:{port}".removesuffix(":80") for name in ("127.0.0.1", "localhost")}

    def fits(given: str | None) -> bool:
        return given is not None and given.isascii() and compare_digest(given, token)

    @web.middleware
    async def check(request: web.Request, handler: Handler) -> web.StreamResponse:
        host = request.headers.get("Host")
        if host not in hosts:
            raise web.HTTPForbidden(text="the Host is not this workshop's")
        if request.headers.get("Origin", f"http://{host}") != f"http://{host}":
            raise web.HTTPForbidden(text="the request comes from another page")
        if fits(request.query.get("token")):
            if request.path == "/":
                response = web.Response(status=303, headers={"Location": "/"})
                response.set_cookie(cookie, token, httponly=True, samesite="Strict")
                return response
        elif not fits(request.cookies.get(cookie)):
            raise web.HTTPForbidden(text="open the link that `promptlang workshop` printed")
        # A page on another port gets the cookie sent, and its images and scripts name no Origin.
        elif request.path != "/" and request.headers.get("Sec-Fetch-Site") in ("same-site", "cross-site"):
            raise web.HTTPForbidden(text="the request comes from another page")
        return await handler(request)

    return check


async def add_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)
