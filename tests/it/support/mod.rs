//! What the tests share: a running daemon, clients for its protocols, and a private Postfix.

mod daemon;
pub mod hits;
pub mod manual;
pub mod milter;
pub mod policy;
pub mod postfix;
pub mod resolver;
pub mod smtp;
pub mod tls;

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::net::UnixStream;
use std::process::{Command, Output, Stdio};
use std::time::{Duration, Instant};

use bloomgate::config::Socket;

pub use daemon::{Daemon, Site};
pub use rustix::process::Signal;

/// How long anything may take on a heavily loaded machine.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub const BLOOMGATE: &str = env!("CARGO_BIN_EXE_bloomgate");

/// Repeats `attempt` until it returns something. Panics after [`PATIENCE`].
pub fn wait_for<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(found) = attempt() {
            return found;
        }
        assert!(started.elapsed() < PATIENCE, "waited in vain for {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

/// Finds a free port, for programs that do not accept port 0 as the daemon does.
pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

/// A command that has ended.
#[derive(Debug)]
pub struct Ran {
    /// The exit status, or -1 after a signal.
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    /// Asserts that the command succeeded, and returns its standard output.
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.status, 0, "{self:?}");
        self.stdout
    }

    /// Asserts that the command failed with an error that holds each of these texts.
    #[track_caller]
    pub fn fails(self, wanted: &[&str]) {
        assert_eq!(self.status, 2, "{self:?}");
        assert_says(&self.stderr, wanted);
    }
}

#[track_caller]
pub fn assert_says(text: &str, wanted: &[&str]) {
    wanted.iter().for_each(|part| assert!(text.contains(part), "{part:?} is not in:\n{text}"));
}

/// Runs a command to its end, with this standard input.
pub fn run(command: &mut Command, input: impl AsRef<[u8]>) -> Ran {
    resolver::keep_on_loopback(command);
    let piped = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = piped.spawn().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let (mut stdin, input) = (child.stdin.take().unwrap(), input.as_ref());
    let Output { status, stdout, stderr } = std::thread::scope(|scope| {
        scope.spawn(move || stdin.write_all(input));
        child.wait_with_output().unwrap()
    });
    let [stdout, stderr] = [stdout, stderr].map(|text| String::from_utf8_lossy(&text).into_owned());
    Ran { status: status.code().unwrap_or(-1), stdout, stderr }
}

pub trait Stream: Read + Write + Send {}

impl<T: Read + Write + Send> Stream for T {}

/// Connects to a socket. Reads give up after [`PATIENCE`].
pub fn connect(socket: &Socket) -> Box<dyn Stream> {
    match socket {
        Socket::Unix(path) => {
            let stream = UnixStream::connect(path).unwrap();
            stream.set_read_timeout(Some(PATIENCE)).unwrap();
            Box::new(stream)
        }
        Socket::Inet { host, port, .. } => {
            let stream = TcpStream::connect((host.as_str(), *port)).unwrap();
            stream.set_read_timeout(Some(PATIENCE)).unwrap();
            Box::new(stream)
        }
    }
}
