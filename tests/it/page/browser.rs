//! Headless Chromium, driven through chromedriver's WebDriver interface.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command};

use reqwest::blocking::Client;
use rustix::process::{Pid, Signal, geteuid, kill_process_group};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::http::{Reply, client};
use crate::support::{wait_for, wait_until};

pub const ENTER: &str = "\u{e007}";
pub const TAB: &str = "\u{e004}";

const FLAGS: [&str; 7] = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-dev-shm-usage",
    // The browser looks up no name, whatever it would like to fetch for itself.
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
];

pub struct Browser {
    driver: Child,
    client: Client,
    url: String,
    _folder: TempDir,
}

impl Browser {
    pub fn start() -> Self {
        let folder = TempDir::new().unwrap();
        let log = folder.path().join("log");
        let mut command = Command::new("chromedriver");
        command.arg("--port=0").env("TMPDIR", folder.path()).stdout(File::create(&log).unwrap());
        let driver = command.process_group(0).spawn().expect("chromedriver");
        let mut browser = Self { driver, client: client(), url: String::new(), _folder: folder };
        let url = wait_for("chromedriver's port", || {
            // It ends if the port that it got for IPv6 is taken for IPv4.
            if browser.driver.try_wait().unwrap().is_some() {
                browser.driver = command.spawn().expect("chromedriver");
            }
            let text = fs::read_to_string(&log).ok()?;
            let (port, _) = text.split_once("successfully on port ")?.1.split_once('.')?;
            Some(format!("http://127.0.0.1:{port}/session"))
        });
        browser.url = url;
        // Chromium does not start as root with its sandbox on.
        let flags = FLAGS.into_iter().chain(geteuid().is_root().then_some("--no-sandbox"));
        let wanted = json!({
            "goog:chromeOptions": {"args": flags.collect::<Vec<_>>()},
            "goog:loggingPrefs": {"browser": "SEVERE"},
        });
        let session = browser.call("", json!({"capabilities": {"alwaysMatch": wanted}}));
        browser.url += &format!("/{}", session["sessionId"].as_str().unwrap());
        browser
    }

    #[track_caller]
    fn call(&self, path: &str, body: Value) -> Value {
        let request = self.client.post(format!("{}{path}", self.url)).body(body.to_string());
        Reply::to(request).ok()["value"].take()
    }

    fn devtools(&self, command: &str, parameters: Value) -> Value {
        self.call("/goog/cdp/execute", json!({"cmd": command, "params": parameters}))
    }

    pub fn open(&self, url: &str) {
        self.call("/url", json!({"url": url}));
    }

    #[track_caller]
    pub fn evaluate(&self, expression: &str) -> Value {
        self.call("/execute/sync", json!({"script": format!("return {expression}"), "args": []}))
    }

    /// What a person sees of the first element that the selector finds.
    pub fn text(&self, selector: &str) -> String {
        let element = format!("document.querySelector({selector:?})");
        let text = self.evaluate(&format!("{element}?.checkVisibility() && {element}.innerText"));
        text.as_str().unwrap_or_default().into()
    }

    pub fn wait_for_text(&self, selector: &str, text: &str) {
        wait_until(&format!("{text:?} in {selector}"), || self.text(selector).contains(text));
    }

    pub fn count(&self, selector: &str) -> u64 {
        self.evaluate(&format!("document.querySelectorAll({selector:?}).length")).as_u64().unwrap()
    }

    pub fn value(&self, selector: &str) -> Value {
        self.evaluate(&format!("document.querySelector({selector:?}).value"))
    }

    pub fn click(&self, selector: &str) {
        self.click_times(selector, &[1]);
    }

    /// Waits until the element can be seen, and clicks on that spot with each of these click counts.
    pub fn click_times(&self, selector: &str, counts: &[u32]) {
        let centre = format!(
            "(element => {{
                if (!element) return null;
                element.scrollIntoView({{ block: 'center' }});
                const box = element.getBoundingClientRect();
                const [x, y] = [box.x + box.width / 2, box.y + box.height / 2];
                return element.contains(document.elementFromPoint(x, y)) ? {{ x, y }} : null;
            }})([...document.querySelectorAll({selector:?})].find(it => it.checkVisibility()))"
        );
        let at = wait_for(selector, || Some(self.evaluate(&centre)).filter(Value::is_object));
        for (count, kind) in
            counts.iter().flat_map(|it| [(it, "mousePressed"), (it, "mouseReleased")])
        {
            let event = json!({
                "type": kind, "x": at["x"], "y": at["y"], "button": "left", "clickCount": count,
            });
            self.devtools("Input.dispatchMouseEvent", event);
        }
    }

    /// Presses the button whose name, for a screen reader, begins so.
    pub fn press_button(&self, name: &str) {
        self.click(&format!("button[aria-label^={name:?}]"));
    }

    pub fn fill(&self, selector: &str, text: &str) {
        self.click(selector);
        self.paste(text);
    }

    pub fn choose(&self, select: &str, value: &str) {
        let option = format!("{select} option[value={value:?}]");
        let found = self.call("/element", json!({"using": "css selector", "value": option}));
        let id = found.as_object().unwrap().values().next().unwrap().as_str().unwrap();
        self.call(&format!("/element/{id}/click"), json!({}));
    }

    pub fn press(&self, keys: &str) {
        let strokes = keys.chars().flat_map(|key| {
            ["keyDown", "keyUp"].map(|stroke| json!({"type": stroke, "value": key}))
        });
        let keyboard =
            json!({"type": "key", "id": "keyboard", "actions": strokes.collect::<Vec<_>>()});
        self.call("/actions", json!({"actions": [keyboard]}));
    }

    /// Replaces the text of the field that has the focus.
    pub fn paste(&self, text: &str) {
        self.evaluate("document.activeElement.select()");
        self.devtools("Input.insertText", json!({"text": text}));
    }

    pub fn set_screen(&self, width: u32, height: u32, scheme: &str) {
        let size =
            json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.devtools("Emulation.setDeviceMetricsOverride", size);
        let features = json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]});
        self.devtools("Emulation.setEmulatedMedia", features);
    }

    pub fn save_screenshot(&self, path: &Path) {
        let shot = self.devtools("Page.captureScreenshot", json!({}));
        let png = data_encoding::BASE64.decode(shot["data"].as_str().unwrap().as_bytes());
        fs::write(path, png.unwrap()).unwrap();
    }

    /// Exceptions and breaches of the content security policy, but not refused requests.
    pub fn errors(&self) -> Vec<Value> {
        let log = self.call("/se/log", json!({"type": "browser"}));
        log.as_array().unwrap().iter().filter(|line| line["source"] != "network").cloned().collect()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let script = json!({"script": "return document.body.innerText", "args": []});
            let request = self.client.post(format!("{}/execute/sync", self.url));
            let shown = request.body(script.to_string()).send().and_then(|reply| reply.text());
            eprintln!("The page shows:\n{}", shown.unwrap_or_default().replace("\\n", "\n"));
        }
        _ = self.client.delete(&self.url).send();
        _ = kill_process_group(Pid::from_child(&self.driver), Signal::KILL);
        _ = self.driver.wait();
    }
}
