//! A DNS client on hickory's codec.

use std::io::{Read, Write};
use std::net::{SocketAddr, UdpSocket};

use bloomgate::address::{Address, HashKind};
use hickory_proto::op::{Message, Query};
use hickory_proto::rr::{Name, RecordType};

use crate::support::{Daemon, PATIENCE, connect};

pub const ZONE: &str = "bl.test";

pub fn query(name: &str, record_type: RecordType) -> Vec<u8> {
    let name = Name::from_ascii(format!("{name}.{ZONE}.").trim_start_matches('.')).unwrap();
    let mut message = Message::query();
    message.add_query(Query::query(name, record_type));
    message.to_vec().unwrap()
}

/// The label for a mailbox, which is put in canonical form and loses its tag, as clients do it.
pub fn hashed(address: &str, kind: HashKind) -> String {
    let digest = Address::parse(address).mailboxes().last().unwrap().digest(kind);
    match kind {
        HashKind::Sha256 => data_encoding::BASE32_NOPAD.encode(digest.as_bytes()) + "._email",
        _ => digest.to_string(),
    }
}

/// The records' data, or else the response code.
pub fn summary(reply: &Message) -> String {
    let data: Vec<_> = reply.answers.iter().map(|record| record.data.to_string()).collect();
    if data.is_empty() { format!("{:?}", reply.response_code) } else { data.join(", ") }
}

pub struct Udp(pub UdpSocket);

impl Udp {
    pub fn to(daemon: &Daemon) -> Self {
        Self::at(daemon.port("dns"))
    }

    pub fn at(port: u16) -> Self {
        Self::connect("127.0.0.1", "127.0.0.1", port)
    }

    /// Replies from any other address than `server` are not seen.
    pub fn between(own: &str, server: &str, daemon: &Daemon) -> Self {
        Self::connect(own, server, daemon.port("dns"))
    }

    fn connect(own: &str, server: &str, port: u16) -> Self {
        let socket = UdpSocket::bind((own, 0)).unwrap();
        socket.connect(SocketAddr::new(server.parse().unwrap(), port)).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        Self(socket)
    }

    pub fn receive(&self) -> Message {
        let mut buffer = [0; 512];
        let length = self.0.recv(&mut buffer).unwrap();
        Message::from_vec(&buffer[..length]).unwrap()
    }

    pub fn ask(&self, name: &str, record_type: RecordType) -> Message {
        self.0.send(&query(name, record_type)).unwrap();
        self.receive()
    }

    pub fn address_of(&self, name: &str) -> String {
        summary(&self.ask(name, RecordType::A))
    }
}

/// Sends all questions in one write.
pub fn over_tcp(daemon: &Daemon, names: &[&str]) -> Vec<String> {
    let frame = |name: &&str| {
        let query = query(name, RecordType::A);
        [&(query.len() as u16).to_be_bytes()[..], &query].concat()
    };
    let mut stream = connect(&daemon.socket("dns"));
    stream.write_all(&names.iter().flat_map(frame).collect::<Vec<_>>()).unwrap();
    let receive = |_| {
        let mut length = [0; 2];
        stream.read_exact(&mut length).unwrap();
        let mut reply = vec![0; u16::from_be_bytes(length).into()];
        stream.read_exact(&mut reply).unwrap();
        summary(&Message::from_vec(&reply).unwrap())
    };
    names.iter().map(receive).collect()
}
