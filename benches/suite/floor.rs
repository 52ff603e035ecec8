//! Servers that answer without looking, with the daemon's threads and sockets. The suite starts
//! itself as one.

use std::net::{IpAddr, TcpListener, UdpSocket};
use std::os::unix::net::UnixListener;

use anyhow::{Context, Result};
use bloomgate::daemon::dns::datagrams::{BatchSocket, Inbox, Outbox};
use bloomgate::daemon::net::{Acceptor, Stream};
use data_encoding::HEXLOWER;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::bench::Bench;
use crate::load::{Load, milter};
use crate::protocol::{Protocol, Socket, Transport};
use crate::server::Server;

#[derive(clap::Args)]
pub struct Args {
    protocol: Protocol,
    socket: String,
    /// For a milter, in hex: the letter of an event, then the packet that answers it.
    replies: Vec<String>,
}

/// A floor for `model`. As a milter it negotiates and replies as `model` does to clean mail.
pub fn start(bench: &Bench, model: &Server, load: Load) -> Result<Server> {
    let (home, protocol) = (bench.folder()?, load.protocol);
    let transport = match model.socket(protocol) {
        Socket::Inet(_) => Transport::Inet,
        Socket::Unix(_) => Transport::Unix,
    };
    let socket = Socket::free(transport, home.path(), protocol);
    let mut command = Server::capped(std::env::current_exe()?);
    command.args(["floor", protocol.flag(), &socket.to_string()]);
    if protocol == Protocol::Milter {
        command.args(
            milter::record_replies(model, load.queries.list)?.iter().map(|it| HEXLOWER.encode(it)),
        );
    }
    let mut server = Server::spawn("floor", &mut command, vec![(protocol, socket)], home)?;
    server.is_floor = true;
    load.wait_for(server)
}

#[derive(Clone, Copy)]
struct Floor {
    protocol: Protocol,
    replies: &'static [Vec<u8>],
}

pub fn serve(args: Args) -> Result<()> {
    let replies = args.replies.iter().map(|hex| HEXLOWER.decode(hex.as_bytes()));
    let replies = replies.collect::<Result<Vec<_>, _>>()?.leak();
    let floor = Floor { protocol: args.protocol, replies };
    let place = args.socket.split_once(':').context("no socket")?;
    let listener = match place {
        (_, address) if floor.protocol == Protocol::Dns => return echo_as_answers(address),
        ("unix", path) => socket2::Socket::from(UnixListener::bind(path)?),
        (_, address) => TcpListener::bind(address)?.into(),
    };
    listener.listen(4096)?;
    let runtime = bloomgate::daemon::runtime()?;
    runtime.block_on(runtime.spawn(floor.listen(listener)))?
}

impl Floor {
    async fn listen(self, listener: socket2::Socket) -> Result<()> {
        let acceptor = Acceptor::new(listener)?;
        loop {
            let (stream, ip) = acceptor.accept().await?;
            tokio::spawn(self.converse(stream, ip));
        }
    }

    async fn converse(self, mut stream: Stream, ip: Option<IpAddr>) -> Option<()> {
        let (mut input, mut output) = (
            Vec::with_capacity(if self.protocol == Protocol::Milter { 4096 } else { 1024 }),
            Vec::new(),
        );
        while stream.read_buf(&mut input).await.ok()? > 0 {
            let used = self.answer(&input, &mut output)?;
            input.drain(..used);
            // Postfix waits for the TCP acknowledgement of packets that get no reply.
            if output.is_empty() && ip.is_some() {
                stream.socket().ok()?.set_tcp_quickack(true).ok()?;
            }
            stream.write_all(&output).await.ok()?;
            output.clear();
        }
        None
    }

    /// Answers the whole requests in `input`, and returns their length, or `None` if the client quits.
    fn answer(self, input: &[u8], output: &mut Vec<u8>) -> Option<usize> {
        let (ending, reply): (&[u8], &[u8]) = match self.protocol {
            Protocol::Milter => return self.answer_milter(input, output),
            Protocol::Policy => (b"\n\n", b"action=DUNNO\n\n"),
            Protocol::Socketmap => (b",", b"9:NOTFOUND ,"),
            Protocol::TcpTable => (b"\n", b"500 not listed\n"),
            _ => return None,
        };
        if !input.ends_with(ending) {
            return Some(0);
        }
        output.extend_from_slice(reply);
        Some(input.len())
    }

    fn answer_milter(self, input: &[u8], output: &mut Vec<u8>) -> Option<usize> {
        let mut rest = input;
        while let Some(packet) = milter::packet_length(rest).and_then(|n| rest.split_off(..n)) {
            let letter = *packet.get(4).filter(|letter| **letter != b'Q')?;
            if let Some(reply) = self.replies.iter().find(|reply| reply[0] == letter) {
                output.extend_from_slice(&reply[1..]);
            }
        }
        Some(input.len() - rest.len())
    }
}

fn echo_as_answers(address: &str) -> Result<()> {
    const AUTHORITATIVE_RESPONSE: u8 = 0x84;
    let socket = BatchSocket::new(UdpSocket::bind(address)?)?;
    let (mut inbox, mut outbox) = (Inbox::new(&socket), Outbox::new(&socket));
    loop {
        for (route, query) in inbox.receive()? {
            outbox.push(route, |output| {
                let flags = output.len() + 2;
                output.extend_from_slice(query);
                output[flags] |= AUTHORITATIVE_RESPONSE;
            });
        }
        outbox.send();
    }
}
