//! An SMTP client.

use std::io::{BufRead, BufReader, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};

use socket2::{Domain, Socket, Type};

use super::PATIENCE;

pub struct Smtp(BufReader<TcpStream>);

/// The server's replies to one mail.
#[derive(Debug)]
pub struct Sent {
    /// The reply to each RCPT.
    pub recipients: Vec<String>,
    /// The reply that ended the transaction, at whatever stage.
    pub reply: String,
}

impl Smtp {
    pub fn connect(port: u16) -> Self {
        Self::connect_from(Ipv4Addr::LOCALHOST, port, "client.test")
    }

    /// Connects from another address of this machine.
    pub fn connect_from(address: Ipv4Addr, port: u16, helo: &str) -> Self {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        socket.bind(&SocketAddr::from((address, 0)).into()).unwrap();
        socket.connect(&SocketAddr::from((Ipv4Addr::LOCALHOST, port)).into()).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        let mut smtp = Self(BufReader::new(socket.into()));
        assert!(smtp.reply().starts_with("220"));
        smtp.expect(&format!("EHLO {helo}"), "250");
        smtp
    }

    /// Poses as another client, with XCLIENT attributes such as `ADDR=192.0.2.7`.
    pub fn posing(port: u16, attributes: &str, helo: &str) -> Self {
        let mut smtp = Self::connect(port);
        smtp.expect(&format!("XCLIENT {attributes}"), "220");
        smtp.expect(&format!("EHLO {helo}"), "250");
        smtp
    }

    /// The last line of the next reply.
    fn reply(&mut self) -> String {
        loop {
            let mut line = String::new();
            assert_ne!(self.0.read_line(&mut line).unwrap(), 0, "the mail server has hung up");
            if line.as_bytes().get(3) != Some(&b'-') {
                return line.trim_end().into();
            }
        }
    }

    pub fn command(&mut self, line: &str) -> String {
        self.0.get_mut().write_all(format!("{line}\r\n").as_bytes()).unwrap();
        self.reply()
    }

    pub fn expect(&mut self, line: &str, code: &str) {
        let reply = self.command(line);
        assert!(reply.starts_with(code), "{line}: {reply}");
    }

    /// Sends a mail. Addresses are given without angle brackets, and each header line ends in `\n`.
    pub fn send(&mut self, sender: &str, recipients: &[&str], headers: &str) -> Sent {
        self.send_message(sender, recipients, &format!("{headers}\ntext\n"))
    }

    pub fn send_message(&mut self, sender: &str, recipients: &[&str], message: &str) -> Sent {
        let extension = if sender.is_ascii() { "" } else { " SMTPUTF8" };
        let reply = self.command(&format!("MAIL FROM:<{sender}>{extension}"));
        let mut sent = Sent { recipients: Vec::new(), reply };
        if sent.reply.starts_with('2') {
            sent.recipients =
                recipients.iter().map(|to| self.command(&format!("RCPT TO:<{to}>"))).collect();
            sent.reply = sent.recipients.last().unwrap().clone();
        }
        if sent.recipients.iter().any(|reply| reply.starts_with('2')) {
            self.expect("DATA", "354");
            sent.reply = self.command(&format!("{message}.").replace('\n', "\r\n"));
        } else {
            self.expect("RSET", "250");
        }
        sent
    }
}
