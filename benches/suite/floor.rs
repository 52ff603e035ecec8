//! Servers that answer without looking, on the daemon's runtime. The suite starts itself as one.

use anyhow::{Context, Result};
use data_encoding::HEXLOWER;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpStream, UdpSocket, UnixListener};

use crate::bench::Bench;
use crate::load::{Load, Protocol, milter};
use crate::server::{Server, Socket, Transport};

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
        command.args(milter::record_replies(load, model)?.iter().map(|it| HEXLOWER.encode(it)));
    }
    let mut server = Server::spawn("floor", &mut command, vec![(protocol, socket)], home)?;
    server.judges = false;
    server.ready(load)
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
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build()?;
    runtime.block_on(runtime.spawn(floor.listen(args.socket)))?
}

impl Floor {
    async fn listen(self, socket: String) -> Result<()> {
        let (kind, place) = socket.split_once(':').context("no socket")?;
        if kind == "unix" {
            let listener = UnixListener::bind(place)?;
            loop {
                tokio::spawn(self.converse(listener.accept().await?.0, |_| {}));
            }
        }
        if self.protocol == Protocol::Dns {
            return echo_as_answers(UdpSocket::bind(place).await?).await;
        }
        let listener = tokio::net::TcpSocket::new_v4()?;
        listener.set_nodelay(true)?;
        listener.bind(place.parse()?)?;
        let listener = listener.listen(4096)?;
        loop {
            let acknowledge = |stream: &TcpStream| _ = stream.set_quickack(true);
            tokio::spawn(self.converse(listener.accept().await?.0, acknowledge));
        }
    }

    /// Postfix waits for the TCP acknowledgement of packets that get no reply.
    async fn converse<S: AsyncRead + AsyncWrite + Unpin>(
        self,
        mut stream: S,
        acknowledge: fn(&S),
    ) -> Option<()> {
        let (mut input, mut output) = (Vec::with_capacity(4096), Vec::new());
        while stream.read_buf(&mut input).await.ok()? > 0 {
            let used = self.answer(&input, &mut output)?;
            input.drain(..used);
            if output.is_empty() {
                acknowledge(&stream);
            }
            stream.write_all(&output).await.ok()?;
            output.clear();
        }
        None
    }

    /// How many bytes it has dealt with; nothing once the client says goodbye.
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

async fn echo_as_answers(socket: UdpSocket) -> Result<()> {
    const AUTHORITATIVE_RESPONSE: u8 = 0x84;
    let mut message = [0; 512];
    loop {
        let (length, client) = socket.recv_from(&mut message).await?;
        message[2] |= AUTHORITATIVE_RESPONSE;
        socket.send_to(&message[..length], client).await?;
    }
}
