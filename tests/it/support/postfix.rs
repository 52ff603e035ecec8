//! A private Postfix that discards its mail and leaves `/etc/postfix` alone. It needs root.

use std::net::TcpStream;
use std::process::Command;

use super::smtp::{Sent, Smtp};
use super::{Ran, Site, free_port, run, wait_for, wait_until};

const SERVICES: &str = "\
pickup unix n - n 60 1 pickup
cleanup unix n - n - 0 cleanup
qmgr unix n - n 300 1 qmgr
rewrite unix - - n - - trivial-rewrite
bounce unix - - n - 0 bounce
defer unix - - n - 0 bounce
discard unix - - n - - discard
anvil unix - - n - 1 anvil
proxymap unix - - n - - proxymap
postlog unix-dgram n - n - 1 postlogd
";

/// Takes mail for `rcpt.test`.
pub struct Postfix {
    pub folder: Site,
    pub port: u16,
}

impl Postfix {
    /// With these further lines in `main.cf`.
    pub fn start(lines: &str) -> Self {
        let (folder, port) = (Site::new("", &[]), free_port());
        let path = folder.path("");
        let path = path.to_str().unwrap().trim_end_matches('/');
        let settings = format!(
            "compatibility_level=3.6\nqueue_directory={path}/queue\ndata_directory={path}/data\n\
             maillog_file={path}/log\nmaillog_file_prefixes={path}\nmyhostname=mx.test\n\
             mydestination=\nalias_maps=\ninet_interfaces=127.0.0.1\ninet_protocols=ipv4\n\
             mynetworks=127.0.0.1\nrelay_domains=rcpt.test\ndefault_transport=discard\n\
             relay_transport=discard\nsmtpd_peername_lookup=no\nin_flow_delay=0\n\
             smtpd_error_sleep_time=0\nsmtpd_authorized_xclient_hosts=127.0.0.1\n{lines}\n"
        );
        folder.write_long_ago("etc/main.cf", settings);
        folder.write("etc/master.cf", format!("127.0.0.1:{port} inet n - n - - smtpd\n{SERVICES}"));
        folder.write("log", "");
        std::fs::create_dir(folder.path("queue")).unwrap();
        let postfix = Self { folder, port };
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
        let mut smtp = Smtp::connect(self.port);
        smtp.expect(&format!("XCLIENT ADDR=192.0.2.7 NAME=client.test {attributes}"), "220");
        smtp.expect("EHLO client.test", "250");
        smtp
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
