//! A DNS server on loopback, so that no test asks the machine's own.

use std::net::{SocketAddr, UdpSocket};
use std::process::Command;
use std::sync::{Arc, LazyLock, Mutex};

use hickory_proto::op::{Message, OpCode, ResponseCode};
use hickory_proto::rr::rdata::TXT;
use hickory_proto::rr::{RData, Record};

/// The environment variable that sets `[verify] resolver`.
pub const VARIABLE: &str = "BLOOMGATE_VERIFY__RESOLVER";

/// A DNS server. It answers SERVFAIL for names that hold `broken`, and does not answer for those
/// that hold `silent`.
pub struct Resolver {
    pub address: SocketAddr,
    asked: Arc<Mutex<Vec<String>>>,
}

impl Resolver {
    /// Starts a server with these names and their TXT records. No other name exists.
    pub fn start(records: &'static [(&str, &str)]) -> Self {
        let (socket, asked) = (UdpSocket::bind("127.0.0.1:0").unwrap(), Arc::default());
        let resolver = Self { address: socket.local_addr().unwrap(), asked: Arc::clone(&asked) };
        std::thread::spawn(move || {
            let mut packet = [0; 1500];
            while let Ok((length, peer)) = socket.recv_from(&mut packet) {
                let query = Message::from_vec(&packet[..length]).unwrap();
                let owner = query.queries[0].name().clone();
                let name = owner.to_ascii().trim_end_matches('.').to_lowercase();
                let mut answer = Message::response(query.metadata.id, OpCode::Query);
                answer.metadata.recursion_available = true;
                answer.queries = query.queries;
                match records.iter().find(|(own, _)| *own == name) {
                    Some(&(_, text)) => {
                        let data = RData::TXT(TXT::try_new([text.as_bytes()].into_iter()).unwrap());
                        answer.answers.push(Record::from_rdata(owner, 300, data));
                    }
                    None if name.contains("broken") => {
                        answer.metadata.response_code = ResponseCode::ServFail;
                    }
                    None => answer.metadata.response_code = ResponseCode::NXDomain,
                }
                let is_answered = !name.contains("silent");
                asked.lock().unwrap().push(name);
                if is_answered {
                    socket.send_to(&answer.to_vec().unwrap(), peer).unwrap();
                }
            }
        });
        resolver
    }

    /// The names that were asked for since the last call.
    pub fn asked(&self) -> Vec<String> {
        std::mem::take(&mut self.asked.lock().unwrap())
    }
}

/// Points a command at a server that knows no name, unless the command has made its own choice.
pub fn keep_on_loopback(command: &mut Command) -> &mut Command {
    static EMPTY: LazyLock<Resolver> = LazyLock::new(|| Resolver::start(&[]));
    if command.get_envs().all(|(name, _)| name != VARIABLE) {
        command.env(VARIABLE, EMPTY.address.to_string());
    }
    command
}
