//! A policy client.

use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;

use bloomgate::config::Socket;

use super::{Stream, connect};

pub struct Policy(BufReader<Box<dyn Stream>>);

impl Policy {
    pub fn new(stream: Box<dyn Stream>) -> Self {
        Self(BufReader::new(stream))
    }

    pub fn at(unix_socket: PathBuf) -> Self {
        Self::new(connect(&Socket::Unix(unix_socket)))
    }

    /// The action for this sender and an ordinary recipient, such as `DUNNO` or `550 5.7.1 ...`.
    pub fn sender(&mut self, sender: &str) -> String {
        self.ask(&[("sender", sender), ("recipient", "user@rcpt.test")])
    }

    pub fn blocks(&mut self, sender: &str) -> bool {
        let action = self.sender(sender);
        assert!(action == "DUNNO" || action.starts_with("550 "), "{sender}: {action}");
        action != "DUNNO"
    }

    /// Sends an RCPT request, and returns the answer without its leading `action=`.
    pub fn ask(&mut self, attributes: &[(&str, &str)]) -> String {
        let mut request = String::from("request=smtpd_access_policy\nprotocol_state=RCPT\n");
        request.extend(attributes.iter().map(|(name, value)| format!("{name}={value}\n")));
        self.0.get_mut().write_all((request + "\n").as_bytes()).unwrap();
        let mut answer = String::new();
        while !answer.ends_with("\n\n") {
            assert_ne!(self.0.read_line(&mut answer).unwrap(), 0, "the daemon has hung up");
        }
        answer.trim_end().strip_prefix("action=").unwrap().into()
    }
}
