//! A private Postfix that discards its mail and leaves `/etc/postfix` alone. It needs root.

use std::net::{SocketAddr, TcpStream};
use std::process::Command;

use socket2::{Domain, Socket, Type};

use super::smtp::{Sent, Smtp};
use super::{Ran, Site, run, wait_for, wait_until};

const SERVICES: &str = "\
pickup unix n - n 60 1 pickup
cleanup unix n - n - 0 cleanup
qmgr unix n - n 300 1 qmgr
rewrite unix - - n - - trivial-rewrite
bounce unix - - n - 0 bounce
defer unix - - n - 0 bounce
discard unix - - n - - discard
local unix - n n - - local
anvil unix - - n - 1 anvil
proxymap unix - - n - - proxymap
postlog unix-dgram n - n - 1 postlogd
";

/// Reserves a port. While the socket is bound and does not listen, Postfix can bind the port too,
/// but no other test is given it.
fn reserve_port() -> (Socket, u16) {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket.set_reuse_address(true).unwrap();
    socket.bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
    let port = socket.local_addr().unwrap().as_socket().unwrap().port();
    (socket, port)
}

/// A running Postfix, which takes mail for `rcpt.test`.
pub struct Postfix {
    pub folder: Site,
    pub port: u16,
    /// The ports of the extra listeners of [`Self::with_listeners`].
    pub further_ports: Vec<u16>,
}

impl Postfix {
    /// Starts Postfix with these further lines in `main.cf`.
    pub fn start(lines: &str) -> Self {
        Self::with_listeners(lines, &[], "")
    }

    /// Starts Postfix with a further SMTP port for each of these `-o` options, and with `services`
    /// added to `master.cf`.
    pub fn with_listeners(lines: &str, options: &[String], services: &str) -> Self {
        let folder = Site::new("", &[]);
        let (_reserved, mut ports): (Vec<_>, Vec<_>) =
            (0..=options.len()).map(|_| reserve_port()).unzip();
        let options = options.iter().map(|option| format!("-o {option}")).chain([String::new()]);
        let listener = |(port, option)| format!("127.0.0.1:{port} inet n - n - - smtpd {option}\n");
        let listeners: String = ports.iter().zip(options).map(listener).collect();
        let port = ports.pop().unwrap();
        let path = folder.path("");
        let path = path.to_str().unwrap().trim_end_matches('/');
        let settings = format!(
            "compatibility_level=3.6\nqueue_directory={path}/queue\ndata_directory={path}/data\n\
             maillog_file={path}/log\nmaillog_file_prefixes={path}\nmyhostname=mx.test\n\
             mydestination=\nalias_maps=\ninet_interfaces=127.0.0.1\ninet_protocols=all\n\
             mynetworks=127.0.0.1\nrelay_domains=rcpt.test\ndefault_transport=discard\n\
             relay_transport=discard\nsmtpd_peername_lookup=no\nin_flow_delay=0\n\
             smtpd_error_sleep_time=0\nsmtpd_authorized_xclient_hosts=127.0.0.1\n"
        );
        // Drop the settings that `lines` repeats. Each process would warn of them, and postlogd
        // hangs on its own warning once the others have filled its socket.
        let name = |line: &str| line.split('=').next().map(|name| name.trim().to_owned());
        let is_kept = |line: &&str| lines.lines().all(|other| name(other) != name(line));
        let settings = settings.split_inclusive('\n').filter(is_kept).chain([lines, "\n"]);
        let settings: String = settings.collect();
        folder.write_long_ago("etc/main.cf", settings);
        folder.write("etc/master.cf", format!("{listeners}{SERVICES}{services}"));
        folder.write("log", "");
        std::fs::create_dir(folder.path("queue")).unwrap();
        let postfix = Self { folder, port, further_ports: ports };
        postfix.tool("postfix", &["start"], "").ok();
        wait_until("Postfix to listen", || TcpStream::connect(("127.0.0.1", port)).is_ok());
        postfix
    }

    /// Runs one of Postfix's commands on this instance.
    pub fn tool(&self, name: &str, args: &[&str], input: &str) -> Ran {
        let mut command = Command::new(format!("/usr/sbin/{name}"));
        run(command.env("MAIL_CONFIG", self.folder.path("etc")).args(args), input)
    }

    /// A client at 192.0.2.7, with further XCLIENT attributes such as `LOGIN=joe`.
    pub fn client(&self, attributes: &str) -> Smtp {
        let attributes = format!("ADDR=192.0.2.7 NAME=client.test {attributes}");
        Smtp::posing(self.port, &attributes, "client.test")
    }

    pub fn log(&self) -> String {
        self.folder.read("log")
    }

    /// Waits until a message has left the queue, and returns those who got it.
    pub fn delivered(&self, sent: &Sent) -> Vec<String> {
        let id = queue_id(sent);
        let log = wait_for("delivery", || {
            Some(self.log()).filter(|log| log.contains(&format!("{id}: removed")))
        });
        let before = format!("{id}: to=<");
        let deliveries = log.lines().filter(|line| line.contains("status=sent"));
        let mut all: Vec<String> = deliveries
            .filter_map(|line| Some(line.split_once(&before)?.1.split_once('>')?.0.into()))
            .collect();
        all.sort();
        all
    }

    /// The headers of a message that is on hold.
    pub fn held_headers(&self, sent: &Sent) -> String {
        let file = self.folder.path("queue/hold").join(queue_id(sent));
        self.tool("postcat", &["-h", file.to_str().unwrap()], "").ok()
    }
}

pub fn queue_id(sent: &Sent) -> &str {
    sent.reply.split_once("queued as ").unwrap_or_else(|| panic!("not queued: {sent:?}")).1
}

impl Drop for Postfix {
    fn drop(&mut self) {
        self.tool("postfix", &["abort"], "");
        if std::thread::panicking() {
            eprintln!("Postfix's log:\n{}", self.log());
        }
    }
}
