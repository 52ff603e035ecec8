//! Reading a Postfix set-up, through `postconf` so that defaults and `$names` are Postfix's own.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::config::Socket;

/// The settings of a Postfix instance.
pub struct Postfix {
    /// The parameters of `main.cf`, with defaults filled in and `$names` expanded.
    parameters: HashMap<String, String>,
    /// The `-o` options of `master.cf`, by `service/type/parameter`.
    overrides: HashMap<String, String>,
    /// The services that run smtpd.
    pub services: Vec<Service>,
}

/// A service in `master.cf`.
pub struct Service {
    /// The name and type as `postconf` writes them, such as `smtp/inet`.
    pub name: String,
    pub is_chrooted: bool,
}

impl Service {
    /// Whether mail from other sites arrives here, directly or behind postscreen.
    pub fn is_port_25(&self) -> bool {
        let port = self.name.rsplit(':').next().unwrap_or_default();
        matches!(port, "smtp/inet" | "25/inet") || port.ends_with("/pass")
    }
}

/// The items of a Postfix list.
pub fn words(list: &str) -> impl Iterator<Item = &str> {
    list.split([',', ' ', '\t']).filter(|word| !word.is_empty())
}

/// Runs `postconf`, and returns the `name = value` pairs that it prints.
fn postconf(folder: &Path, flags: &str) -> Result<HashMap<String, String>> {
    // An ordinary user's PATH lacks sbin.
    let path = std::env::var("PATH").unwrap_or_default() + ":/usr/sbin:/usr/local/sbin";
    let output =
        Command::new("postconf").env("PATH", path).arg("-c").arg(folder).arg(flags).output();
    let output = output.context("cannot run postconf")?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
    let text = String::from_utf8_lossy(&output.stdout);
    let pairs = text.lines().filter_map(|line| line.split_once(" ="));
    Ok(pairs.map(|(name, value)| (name.into(), value.trim().into())).collect())
}

impl Postfix {
    /// Reads the set-up. `config` is `main.cf` or its folder.
    pub fn read(config: &Path) -> Result<Self> {
        let config = std::path::absolute(config)?;
        let folder = config.parent().filter(|_| !config.is_dir()).unwrap_or(&config);
        let (parameters, fields) = (postconf(folder, "-x")?, postconf(folder, "-F")?);
        let level = parameters.get("compatibility_level");
        let chroots_by_default = level.is_some_and(|level| level == "0");
        let smtpd = |(field, command): (&String, &String)| {
            let name = field
                .strip_suffix("/command")
                .filter(|_| words(command).next() == Some("smtpd"))?;
            let chroot = fields.get(&format!("{name}/chroot"))?;
            let is_chrooted = chroot == "y" || chroot == "-" && chroots_by_default;
            Some(Service { name: name.into(), is_chrooted })
        };
        let mut services: Vec<_> = fields.iter().filter_map(smtpd).collect();
        services.sort_by(|one, other| one.name.cmp(&other.name));
        Ok(Self { parameters, overrides: postconf(folder, "-Px")?, services })
    }

    /// The value of a parameter, or an empty text if Postfix does not know it.
    pub fn get(&self, parameter: &str) -> &str {
        self.parameters.get(parameter).map_or("", String::as_str)
    }

    /// The value that an `-o` in `master.cf` gives a parameter for this service, if any.
    pub fn overridden(&self, service: &Service, parameter: &str) -> Option<&str> {
        self.overrides.get(&format!("{}/{parameter}", service.name)).map(String::as_str)
    }

    /// The value of a parameter that is in force for this service.
    pub fn get_for(&self, service: &Service, parameter: &str) -> &str {
        self.overridden(service, parameter).unwrap_or(self.get(parameter))
    }

    pub fn queue(&self) -> &Path {
        Path::new(self.get("queue_directory"))
    }

    /// The file that a service opens for a path in `main.cf`.
    pub fn resolve(&self, service: &Service, path: &Path) -> PathBuf {
        self.queue()
            .join(path.strip_prefix("/").ok().filter(|_| service.is_chrooted).unwrap_or(path))
    }

    /// Returns one of the daemon's sockets as `main.cf` must name it. Fails if a chroot hides it.
    pub fn spell(&self, socket: &Socket) -> Result<Socket> {
        let Socket::Unix(path) = socket else { return Ok(socket.clone()) };
        // A relative path starts at the queue, with a chroot or without.
        if let Ok(inside) = path.strip_prefix(self.queue()) {
            return Ok(Socket::Unix(inside.into()));
        }
        ensure!(
            !self.services.iter().any(|service| service.is_chrooted),
            "Postfix runs smtpd in a chroot, from which {} cannot be reached; use unix:{} or an inet socket",
            path.display(),
            self.queue().join("bloomgate/milter.sock").display()
        );
        Ok(socket.clone())
    }
}
