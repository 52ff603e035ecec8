use std::fs;
use std::os::unix::net::UnixDatagram;
use std::path::Path;
use std::process::Command;

use super::LISTED;
use crate::support::milter::Mail;
use crate::support::policy::Policy;
use crate::support::{BLOOMGATE, Daemon, PATIENCE, Signal, Site, free_port, run};

#[test]
fn systemd_hears_of_every_state() {
    let site = Site::blocking(LISTED, "watch = false");
    let systemd = UnixDatagram::bind(site.path("notify")).unwrap();
    systemd.set_read_timeout(Some(PATIENCE)).unwrap();
    let expect = |state: &str| {
        let (started, mut message) = (std::time::Instant::now(), [0; 512]);
        loop {
            let length = systemd.recv(&mut message).unwrap();
            if str::from_utf8(&message[..length]).unwrap().contains(state) {
                return;
            }
            assert!(started.elapsed() < PATIENCE, "no {state}");
        }
    };
    // The watchdog is meant for one process, whose id only the shell knows in advance.
    let serve = ["serve", "--policy=inet:127.0.0.1:0"];
    let mut command = site.command_after("export WATCHDOG_PID=$$", &serve);
    command.env("NOTIFY_SOCKET", site.path("notify")).env("WATCHDOG_USEC", "600000");
    let daemon = site.spawn(command);
    expect("EXTEND_TIMEOUT_USEC=");
    expect("READY=1\nSTATUS=1 list, 1 entry");
    assert!(daemon.policy().blocks(LISTED));
    expect("WATCHDOG=1");
    site.write("block.txt", "<html>");
    daemon.signal(Signal::HUP);
    expect("RELOADING=1\nMONOTONIC_USEC=");
    expect("READY=1\nSTATUS=the last reload failed");
    daemon.signal(Signal::TERM);
    expect("STOPPING=1");
}

fn activate(site: &Site, names: &str) -> (Daemon, Policy) {
    let (tcp, unix) = (format!("127.0.0.1:{}", free_port()), site.path("p.sock"));
    let flags = ["--listen", &tcp, "--listen", unix.to_str().unwrap(), "--fdname", names];
    let daemon = site.spawn(site.command_under("systemd-socket-activate", &flags, &["serve"]));
    daemon.log_line("p.sock as 4");
    (daemon, Policy::at(unix))
}

#[test]
#[ignore = "needs systemd"]
fn sockets_from_systemd_replace_the_configured_ones() {
    let site = Site::blocking(LISTED, "listen.milter = 'unix:unused.sock'");
    let (mut daemon, mut policy) = activate(&site, "milter:policy");
    assert!(policy.blocks(LISTED));
    assert!(daemon.milter().send(Mail::from(LISTED)).is_rejected());
    assert!(!site.path("unused.sock").exists());
    site.run(&["reload"]).ok();
    daemon.stop();
    assert!(site.path("p.sock").exists(), "the file is systemd's");

    let (mut misnamed, _) = activate(&site, "milter:other");
    assert_eq!(misnamed.wait().code(), Some(2));
    misnamed.log_line("FileDescriptorName=");
}

#[test]
#[ignore = "needs systemd"]
fn the_units_are_valid_and_sandboxed() {
    let (folder, mut units) = (Site::new("", &[]), Vec::new());
    for unit in fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("systemd")).unwrap() {
        let name = unit.as_ref().unwrap().file_name().into_string().unwrap();
        if name.ends_with(".service") || name.ends_with(".socket") {
            let text = fs::read_to_string(unit.unwrap().path()).unwrap();
            folder.write(&name, text.replace("/usr/bin/bloomgate", BLOOMGATE));
            units.push(folder.path(&name));
        }
    }
    let mut verify = Command::new("systemd-analyze");
    let verified =
        run(verify.args(["verify", "--man=no", "--recursive-errors=no"]).args(units), "");
    assert_eq!((verified.status, &*verified.stderr), (0, ""));
    let mut security = Command::new("systemd-analyze");
    security.args(["security", "--offline=true", "--threshold=15"]);
    run(security.arg(folder.path("bloomgate.service")), "").ok();
}
