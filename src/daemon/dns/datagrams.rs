//! Receiving and sending datagrams many at a time, since system calls are most of DNS's cost.

use std::io::{self, IoSlice, IoSliceMut};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, UdpSocket};
use std::ops::Range;
use std::os::fd::AsRawFd;

use nix::sys::socket::{
    ControlMessage, ControlMessageOwned, MsgFlags, MultiHeaders, RecvMsg, SockaddrStorage,
    recvmmsg, sendmmsg, setsockopt, sockopt,
};

use crate::protocol::dns::MAX_QUERY_BYTES;

/// The most datagrams in one system call.
pub const BATCH: usize = 64;
/// The size of the receive queue, to hold a burst. The kernel may grant less.
const QUEUE_BYTES: usize = 4 << 20;

/// The two ends of a query, which its reply must use too.
#[derive(Clone, Copy)]
pub struct Route {
    pub peer: SocketAddr,
    /// The local address that was asked, if the socket has several. A client ignores a reply from
    /// any other.
    local: Option<IpAddr>,
}

pub struct BatchSocket {
    socket: UdpSocket,
    bound: IpAddr,
}

impl BatchSocket {
    pub fn new(socket: UdpSocket) -> io::Result<Self> {
        let bound = socket.local_addr()?.ip();
        setsockopt(&socket, sockopt::RcvBuf, &QUEUE_BYTES)?;
        match bound {
            _ if !bound.is_unspecified() => {}
            IpAddr::V4(_) => setsockopt(&socket, sockopt::Ipv4PacketInfo, &true)?,
            IpAddr::V6(_) => setsockopt(&socket, sockopt::Ipv6RecvPacketInfo, &true)?,
        }
        Ok(Self { socket, bound })
    }

    fn headers(&self) -> MultiHeaders<SockaddrStorage> {
        let room_for_local_address = self.bound.is_unspecified().then(|| match self.bound {
            IpAddr::V4(_) => nix::cmsg_space!(libc::in_pktinfo),
            IpAddr::V6(_) => nix::cmsg_space!(libc::in6_pktinfo),
        });
        MultiHeaders::preallocate(BATCH, room_for_local_address)
    }
}

/// The buffers into which one thread receives.
pub struct Inbox<'a> {
    socket: &'a UdpSocket,
    headers: MultiHeaders<SockaddrStorage>,
    buffers: Box<[[u8; MAX_QUERY_BYTES]; BATCH]>,
    /// Where each buffer's datagram came from, and its length.
    arrivals: Vec<Option<(Route, usize)>>,
}

impl<'a> Inbox<'a> {
    pub fn new(socket: &'a BatchSocket) -> Self {
        let buffers = Box::new([[0; _]; _]);
        Self { socket: &socket.socket, headers: socket.headers(), buffers, arrivals: Vec::new() }
    }

    /// Waits for one datagram, and takes those behind it too.
    pub fn receive(&mut self) -> io::Result<impl Iterator<Item = (Route, &[u8])>> {
        let (socket, flags) = (self.socket.as_raw_fd(), MsgFlags::MSG_WAITFORONE);
        let mut slices = self.buffers.each_mut().map(|buffer| [IoSliceMut::new(buffer)]);
        let received = recvmmsg(socket, &mut self.headers, slices.iter_mut(), flags, None)?;
        self.arrivals.clear();
        self.arrivals.extend(received.map(|datagram| Some((route_of(&datagram)?, datagram.bytes))));
        let filled = self.arrivals.iter().zip(&*self.buffers);
        Ok(filled.filter_map(|(it, buffer)| it.map(|(route, length)| (route, &buffer[..length]))))
    }
}

fn route_of(datagram: &RecvMsg<SockaddrStorage>) -> Option<Route> {
    let address = datagram.address.as_ref()?;
    let peer = match address.as_sockaddr_in() {
        Some(&v4) => v4.into(),
        None => (*address.as_sockaddr_in6()?).into(),
    };
    let local = datagram.cmsgs().ok()?.find_map(|message| match message {
        ControlMessageOwned::Ipv4PacketInfo(info) => {
            Some(Ipv4Addr::from(info.ipi_addr.s_addr.to_ne_bytes()).into())
        }
        ControlMessageOwned::Ipv6PacketInfo(info) => Some(info.ipi6_addr.s6_addr.into()),
        _ => None,
    });
    Some(Route { peer, local })
}

/// The replies that one thread has queued.
pub struct Outbox<'a> {
    socket: &'a UdpSocket,
    headers: MultiHeaders<SockaddrStorage>,
    bytes: Vec<u8>,
    queued: Vec<(Route, Range<usize>)>,
}

impl<'a> Outbox<'a> {
    pub fn new(socket: &'a BatchSocket) -> Self {
        let headers = socket.headers();
        Self { socket: &socket.socket, headers, bytes: Vec::new(), queued: Vec::new() }
    }

    /// Queues what `write` appends, if anything.
    pub fn push<T>(&mut self, route: Route, write: impl FnOnce(&mut Vec<u8>) -> T) -> T {
        let start = self.bytes.len();
        let result = write(&mut self.bytes);
        if self.bytes.len() > start {
            self.queued.push((route, start..self.bytes.len()));
        }
        result
    }

    /// Sends all that is queued. A datagram that cannot be sent at once is dropped, as it could be
    /// anywhere on its way.
    pub fn send(&mut self) {
        let mut done = 0;
        while done < self.queued.len() {
            done += self.send_from(done).unwrap_or(0).max(1);
        }
        self.queued.clear();
        self.bytes.clear();
    }

    /// Sends a run of datagrams that leave from one address, and returns how many went.
    fn send_from(&mut self, first: usize) -> nix::Result<usize> {
        let local = self.queued[first].0.local;
        let run = || self.queued[first..].iter().take_while(|(route, _)| route.local == local);
        let slices: Vec<_> =
            run().map(|(_, range)| [IoSlice::new(&self.bytes[range.clone()])]).collect();
        let peers: Vec<_> = run().map(|(route, _)| Some(route.peer.into())).collect();
        let (v4, v6);
        let source = match local {
            Some(IpAddr::V4(address)) => {
                let address = libc::in_addr { s_addr: u32::from_ne_bytes(address.octets()) };
                v4 = libc::in_pktinfo { ipi_ifindex: 0, ipi_spec_dst: address, ipi_addr: address };
                Some(ControlMessage::Ipv4PacketInfo(&v4))
            }
            Some(IpAddr::V6(address)) => {
                let ipi6_addr = libc::in6_addr { s6_addr: address.octets() };
                v6 = libc::in6_pktinfo { ipi6_addr, ipi6_ifindex: 0 };
                Some(ControlMessage::Ipv6PacketInfo(&v6))
            }
            None => None,
        };
        let (socket, flags) = (self.socket.as_raw_fd(), MsgFlags::MSG_DONTWAIT);
        Ok(sendmmsg(socket, &mut self.headers, &slices, peers, source.as_slice(), flags)?.count())
    }
}
