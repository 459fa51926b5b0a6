//! Which client a request came from.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use axum::extract::{ConnectInfo, Request};

/// `None` for a request that came over no socket.
pub(super) fn client_address(
    request: &Request,
    is_trusted_proxy: impl Fn(IpAddr) -> bool,
) -> Option<IpAddr> {
    let ConnectInfo(peer) = request.extensions().get::<ConnectInfo<SocketAddr>>()?;
    let forwarded = request.headers().get_all("x-forwarded-for").iter();
    let hops = forwarded.flat_map(|value| value.to_str().unwrap_or_default().split(','));
    // Each proxy appends the address that it saw, so only the end of the list can be believed.
    let mut hops = hops.rev().map_while(|hop| parse(hop.trim()));
    let mut client = peer.ip().to_canonical();
    while is_trusted_proxy(client)
        && let Some(hop) = hops.next()
    {
        client = hop.to_canonical();
    }
    Some(match client {
        // One subscriber has a whole /64 to choose from.
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        IpAddr::V4(_) => client,
    })
}

fn parse(hop: &str) -> Option<IpAddr> {
    let with_port = || hop.parse::<SocketAddr>().ok().map(|address| address.ip());
    hop.parse().ok().or_else(with_port)
}
