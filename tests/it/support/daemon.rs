//! Running the built program in a temporary folder.

use std::fs::{self, File, Permissions};
use std::ops::Deref;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Arc;

use bloomgate::config::{Settings, SettingsLoader, Socket};
use rustix::process::{Pid, Resource, Rlimit, kill_process, prlimit};
use tempfile::TempDir;

use super::milter::Milter;
use super::policy::Policy;
use super::resolver::{self, keep_on_loopback};
use super::{BLOOMGATE, Ran, Signal, connect, run, wait_for, wait_until};

/// A folder with `bloomgate.toml`, lists and a state directory. A clone is the same folder.
#[derive(Clone)]
pub struct Site(Arc<TempDir>);

impl Site {
    pub fn new(settings: &str, files: &[(&str, &str)]) -> Self {
        let site = Self(Arc::new(TempDir::new().unwrap()));
        // Mail servers run as users of their own.
        fs::set_permissions(site.path(""), Permissions::from_mode(0o755)).unwrap();
        site.configure(settings);
        files.iter().for_each(|(name, text)| site.write(name, text));
        site
    }

    /// Makes a site with these settings and one list, `block`, which has these lines in `block.txt`.
    pub fn blocking(lines: &str, settings: &str) -> Self {
        let list = "[[list]]\nname = 'block'\nsource = 'block.txt'\n";
        Self::new(&format!("{settings}\n{list}"), &[("block.txt", lines)])
    }

    /// Replaces the settings; `state_dir` is added.
    pub fn configure(&self, settings: &str) {
        self.write("bloomgate.toml", format!("state_dir = 'state'\n{settings}"));
    }

    pub fn settings(&self) -> Settings {
        SettingsLoader { config: Some(self.path("bloomgate.toml")), ..SettingsLoader::default() }
            .load()
            .unwrap()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// The one index in the daemon's cache.
    pub fn cached_index(&self) -> PathBuf {
        let mut all = fs::read_dir(self.path("state/cache")).unwrap().map(|it| it.unwrap().path());
        all.find(|path| path.extension().is_some_and(|extension| extension == "index")).unwrap()
    }

    pub fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path(name)).unwrap()).into_owned()
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    pub fn appending(&self, name: &str) -> File {
        File::options().append(true).open(self.path(name)).unwrap()
    }

    pub fn append(&self, name: &str, text: &str) {
        std::io::Write::write_all(&mut self.appending(name), text.as_bytes()).unwrap();
    }

    /// Writes a file and dates it back. Postfix pauses while its `main.cf` looks freshly edited.
    pub fn write_long_ago(&self, name: &str, content: impl AsRef<[u8]>) {
        self.write(name, content);
        File::open(self.path(name)).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    }

    /// `bloomgate ARGS --config bloomgate.toml`, in this folder.
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(BLOOMGATE);
        command.args(args).arg("--config").arg(self.path("bloomgate.toml"));
        self.in_folder(command)
    }

    /// [`Self::command`] with an earlier release, which `.ci/released` builds.
    pub fn command_of_release(&self, version: &str, args: &[&str]) -> Command {
        let folder = std::env::var_os("RELEASES").expect("set RELEASES=$(.ci/released)");
        let mut command = Command::new(PathBuf::from(folder).join(version));
        command.args(self.command(args).get_args());
        self.in_folder(command)
    }

    /// Makes the command run in this folder. Its DNS look-ups stay on loopback, unless the settings
    /// name a resolver.
    fn in_folder(&self, mut command: Command) -> Command {
        let settings = fs::read_to_string(self.path("bloomgate.toml")).unwrap_or_default();
        if settings.contains("resolver") {
            command.env_remove(resolver::VARIABLE);
        }
        keep_on_loopback(&mut command).current_dir(self.path(""));
        command
    }

    /// [`Self::command`] as the last arguments of another program.
    pub fn command_under(&self, program: &str, its_args: &[&str], args: &[&str]) -> Command {
        let mut command = Command::new(program);
        command.args(its_args).arg(BLOOMGATE).args(self.command(args).get_args());
        self.in_folder(command)
    }

    /// [`Self::command`] in the process of a shell that has run this line.
    pub fn command_after(&self, line: &str, args: &[&str]) -> Command {
        self.command_under("sh", &["-c", &format!(r#"{line} && exec "$@""#), "sh"], args)
    }

    pub fn run(&self, args: &[&str]) -> Ran {
        run(&mut self.command(args), "")
    }

    /// Starts `serve` with a free port for each of these flags, such as `milter` or `tcp-table`,
    /// and waits until it is ready.
    pub fn serve(&self, protocols: &[&str]) -> Daemon {
        let mut command = self.command(&["serve"]);
        command.args(protocols.iter().map(|protocol| format!("--{protocol}=inet:127.0.0.1:0")));
        self.spawn(command).ready()
    }

    /// Starts any command line of the daemon, and does not wait.
    pub fn spawn(&self, command: Command) -> Daemon {
        self.launch(command, Into::into)
    }

    pub fn spawn_logging_to(&self, command: Command, log: impl Into<Stdio>) -> Daemon {
        self.launch(command, |_| log.into())
    }

    fn launch(&self, mut command: Command, stderr: impl FnOnce(File) -> Stdio) -> Daemon {
        let log = format!("{:08x}.log", fastrand::u32(..));
        keep_on_loopback(&mut command);
        let child = command.stderr(stderr(File::create(self.path(&log)).unwrap())).spawn().unwrap();
        Daemon { site: self.clone(), child, log }
    }
}

/// A running daemon. Dropping it kills it, and prints its log if the test is failing.
pub struct Daemon {
    site: Site,
    child: Child,
    log: String,
}

impl Deref for Daemon {
    type Target = Site;

    fn deref(&self) -> &Site {
        &self.site
    }
}

impl Daemon {
    /// Waits until the daemon has logged that it is ready.
    pub fn ready(mut self) -> Self {
        wait_until("the daemon to be ready", || {
            assert_eq!(self.child.try_wait().unwrap(), None, "the daemon has ended");
            self.log().contains("ready: ")
        });
        self
    }

    /// The log so far. A line arrives a moment after its answer, so use [`Self::log_line`] to wait.
    pub fn log(&self) -> String {
        self.read(&self.log)
    }

    /// Waits for a line that holds this text.
    pub fn log_line(&self, text: &str) -> String {
        wait_for(&format!("{text:?} in the log"), || {
            let log = self.log();
            let mut whole_lines = log.split_inclusive('\n').filter(|line| line.ends_with('\n'));
            whole_lines.find(|line| line.contains(text)).map(|line| line.trim_end().into())
        })
    }

    /// The first socket for a protocol, by its key in `[listen]`.
    pub fn socket(&self, protocol: &str) -> Socket {
        let before = format!("listening for {protocol} on ");
        let line = self.log_line(&before);
        line.split_once(&before).unwrap().1.split([' ', '"']).next().unwrap().parse().unwrap()
    }

    pub fn port(&self, protocol: &str) -> u16 {
        match self.socket(protocol) {
            Socket::Inet { port, .. } => port,
            unix => panic!("{unix} has no port"),
        }
    }

    pub fn milter(&self) -> Milter {
        Milter::new(connect(&self.socket("milter")), super::milter::POSTFIX)
    }

    pub fn policy(&self) -> Policy {
        Policy::new(connect(&self.socket("policy")))
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// A field of `/proc/PID/status`, such as `VmRSS`.
    pub fn kilobytes(&self, field: &str) -> usize {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid())).unwrap();
        status.split_once(field).unwrap().1.split_whitespace().nth(1).unwrap().parse().unwrap()
    }

    /// How many files the daemon has open.
    pub fn descriptors(&self) -> usize {
        fs::read_dir(format!("/proc/{}/fd", self.pid())).unwrap().count()
    }

    pub fn limit(&self, resource: Resource, limit: Rlimit) {
        prlimit(Some(Pid::from_child(&self.child)), resource, limit).unwrap();
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn wait(&mut self) -> ExitStatus {
        wait_for("the daemon to end", || self.child.try_wait().unwrap())
    }

    /// Sends SIGTERM, and asserts that the daemon exits cleanly.
    pub fn stop(&mut self) {
        self.signal(Signal::TERM);
        assert!(self.wait().success());
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            eprintln!("the daemon's log:\n{}", lines[lines.len().saturating_sub(15)..].join("\n"));
        }
    }
}
