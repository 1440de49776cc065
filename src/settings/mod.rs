//! The settings, which each instance reads once.

mod sources;

use std::{ffi::CStr, path::PathBuf};

use tracing::level_filters::LevelFilter;

pub use self::sources::{Given, Origin};

pub const LAYER_NAME: &CStr = c"VK_LAYER_CUVEE_cuda";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    Auto,
    Cuda,
    Soft,
    InBand,
    Shader,
}

/// Whose width the subgroup properties report.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subgroup {
    Driver,
    Warp,
}

/// Whose vendor ID a served device reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Vendor {
    Driver,
    Nvidia,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Join {
    Auto,
    Relay,
}

/// The pointer width of the program that fills in a launch's lists.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClientAbi {
    Native,
    /// A 32-bit Windows program, in Wine's 64-bit process.
    Wow64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    pub route: Route,
    pub cuda_library: Option<PathBuf>,
    pub cuda_device: Option<u32>,
    pub subgroup: Subgroup,
    pub vendor: Vendor,
    pub join: Join,
    /// `None` to find out.
    client_abi: Option<ClientAbi>,
    /// How often a translated kernel may go round a loop.
    pub loop_limit: Option<u32>,
    /// Launches run on softcuda, which looks for their bugs.
    pub check: bool,
    /// In seconds.
    check_hang: Option<u32>,
    pub check_json: Option<PathBuf>,
    pub log: LevelFilter,
    pub trace: Option<PathBuf>,
}

impl Settings {
    /// The settings, and a complaint about each wrong value. The default stands in for those.
    pub fn read(from_program: Vec<Given>) -> (Self, Vec<String>) {
        let mut complaints = Vec::new();
        let given =
            [sources::environment(), sources::files(&mut complaints), from_program].into_iter().flatten().collect();
        Self::choose(given, complaints)
    }

    /// Wine maps `wow64cpu.dll` only into processes that run 32-bit code. Low addresses prove nothing.
    pub fn client_abi(&self) -> ClientAbi {
        self.client_abi.unwrap_or_else(|| {
            let maps = std::fs::read("/proc/self/maps").unwrap_or_default();
            let is_wow64 = maps.split(|&byte| byte == b'\n').any(|line| line.ends_with(b"/wow64cpu.dll"));
            if is_wow64 { ClientAbi::Wow64 } else { ClientAbi::Native }
        })
    }

    /// The seconds for which a checked launch may run. `None` if launches are not checked.
    pub fn hang_limit(&self) -> Option<u32> {
        self.check.then(|| self.check_hang.unwrap_or(cuvee_check::DEFAULT_HANG_LIMIT.as_secs() as u32))
    }

    /// The first value for each setting wins.
    fn choose(given: Vec<Given>, complaints: Vec<String>) -> (Self, Vec<String>) {
        let mut reader = Reader { given, keys: Vec::new(), complaints };
        let mut settings = Self {
            route: reader.choice(
                "route",
                &[
                    ("auto", Route::Auto),
                    ("cuda", Route::Cuda),
                    ("soft", Route::Soft),
                    ("inband", Route::InBand),
                    ("shader", Route::Shader),
                ],
            ),
            cuda_library: reader.path("cuda_library"),
            cuda_device: reader.number("cuda_device", 0, "a number such as 0 or 1"),
            subgroup: reader.choice("subgroup", &[("driver", Subgroup::Driver), ("warp", Subgroup::Warp)]),
            vendor: reader.choice("vendor", &[("driver", Vendor::Driver), ("nvidia", Vendor::Nvidia)]),
            join: reader.choice("join", &[("auto", Join::Auto), ("relay", Join::Relay)]),
            client_abi: reader.choice(
                "client_abi",
                &[("auto", None), ("native", Some(ClientAbi::Native)), ("wow64", Some(ClientAbi::Wow64))],
            ),
            loop_limit: reader.number("loop_limit", 1, "a number from 1 to 4294967295"),
            check: reader.choice(
                "check",
                &[("0", false), ("1", true), ("off", false), ("on", true), ("false", false), ("true", true)],
            ),
            check_hang: reader.number("check_hang", 1, "a number of seconds, from 1"),
            check_json: reader.path("check_json"),
            log: reader.choice(
                "log",
                &[
                    ("warn", LevelFilter::WARN),
                    ("off", LevelFilter::OFF),
                    ("error", LevelFilter::ERROR),
                    ("info", LevelFilter::INFO),
                    ("debug", LevelFilter::DEBUG),
                    ("trace", LevelFilter::TRACE),
                ],
            ),
            trace: reader.path("trace"),
        };
        if settings.check {
            settings.route = Route::Soft;
        }
        (settings, reader.finish())
    }
}

struct Reader {
    /// The values that no setting has taken yet.
    given: Vec<Given>,
    keys: Vec<&'static str>,
    complaints: Vec<String>,
}

impl Reader {
    fn take(&mut self, key: &'static str) -> Option<Given> {
        self.keys.push(key);
        let all: Vec<_> = self.given.extract_if(.., |given| given.key == key).collect();
        all.into_iter().find(|given| !given.value.as_encoded_bytes().trim_ascii().is_empty())
    }

    /// The value, and its label.
    fn word(&mut self, key: &'static str) -> Option<(String, String)> {
        self.take(key).map(|given| (given.value.to_string_lossy().trim().to_owned(), given.label))
    }

    /// The first choice is the default.
    fn choice<T: Copy>(&mut self, key: &'static str, choices: &[(&str, T)]) -> T {
        let (default_word, default) = choices[0];
        let Some((word, label)) = self.word(key) else { return default };
        if let Some(&(_, choice)) = choices.iter().find(|(known, _)| word.eq_ignore_ascii_case(known)) {
            return choice;
        }
        let words = choices.iter().map(|&(word, _)| word).collect::<Vec<_>>().join(", ");
        self.complaints.push(format!("{label} is `{word}`, but must be one of {words}; using {default_word}"));
        default
    }

    fn number(&mut self, key: &'static str, least: u32, wanted: &str) -> Option<u32> {
        let (word, label) = self.word(key)?;
        let number = word.parse().ok().filter(|&number| number >= least);
        if number.is_none() {
            self.complaints.push(format!("{label} is `{word}`, but must be {wanted}; ignoring it"));
        }
        number
    }

    fn path(&mut self, key: &'static str) -> Option<PathBuf> {
        let Given { value, label, origin, .. } = self.take(key)?;
        if origin == Origin::WorkingDirectory {
            self.complaints.push(format!(
                "{label} is ignored, since a file in the working directory may not load code or write files; \
                 name the file in VK_LAYER_SETTINGS_PATH"
            ));
            return None;
        }
        Some(value.into())
    }

    /// The environment also holds the settings of softcuda and of the tool, so what is left of it is no mistake.
    fn finish(mut self) -> Vec<String> {
        let unknown = self.given.iter().filter(|given| given.origin != Origin::Environment);
        let keys = self.keys.join(", ");
        self.complaints
            .extend(unknown.map(|given| format!("{} is not a setting; the settings are {keys}", given.label)));
        self.complaints
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLEAN: &str = "cuvee_cuda.route = inband\ncuvee_cuda.cuda_device = 1\ncuvee_cuda.trace = /tmp/a b#1.json\n";

    fn read(file: &[u8], origin: Origin) -> (Settings, Vec<String>) {
        let mut complaints = Vec::new();
        let given = sources::parse(file, "s.txt".as_ref(), origin, &mut complaints);
        Settings::choose(given, complaints)
    }

    #[test]
    fn a_file_reads_the_same_however_it_was_saved() {
        let clean = read(CLEAN.as_bytes(), Origin::Chosen);
        let Settings { route, cuda_device, ref trace, .. } = clean.0;
        assert_eq!(
            (route, cuda_device, trace, clean.1.len()),
            (Route::InBand, Some(1), &Some("/tmp/a b#1.json".into()), 0)
        );

        let texts = [
            CLEAN.replace('\n', "\r\n"),
            CLEAN.replace('\n', "\r"),
            format!("\u{feff}{}", CLEAN.trim_end()),
            CLEAN.replace("cuvee_cuda.route = inband", "Cuvee_CUDA.Route=InBand"),
            CLEAN.replace("cuvee", " \tcuvee").replace('=', "\u{a0}=\t").replace('\n', "  \n\n"),
            CLEAN.replace("= ", "= \"").replace('\n', "\" # r\u{e9}glage\n"),
            format!(
                "# cuvee_cuda.route = soft\nother.route = x\ncuvee_cuda.route = cuda\n{}",
                CLEAN.replace('\n', " # why\n")
            ),
        ];
        let utf16 = |unit: fn(u16) -> [u8; 2], end: &[u8]| {
            let text = format!("\u{feff}{}", CLEAN.trim_end());
            text.encode_utf16().flat_map(unit).chain(end.iter().copied()).collect()
        };
        let wide = [utf16(u16::to_le_bytes, b""), utf16(u16::to_be_bytes, b""), utf16(u16::to_le_bytes, b"\n")];
        for file in texts.map(String::into_bytes).into_iter().chain(wide) {
            assert_eq!(read(&file, Origin::Chosen), clean, "{:?}", String::from_utf8_lossy(&file));
        }
    }

    #[test]
    fn a_mistake_is_named_with_its_line_and_what_would_be_right() {
        let complaint = |file: &str| read(file.as_bytes(), Origin::Chosen).1.remove(0);
        assert_eq!(
            complaint("\r\ncuvee_cuda.route = gpu"),
            "cuvee_cuda.route, on line 2 of s.txt, is `gpu`, but must be one of auto, cuda, soft, inband, shader; using auto"
        );
        assert!(complaint("cuvee_cuda.cuda_device = -1").contains("`-1`"));
        assert!(complaint("cuvee_cuda.rout = cuda").contains("the settings are route, "));
        assert!(complaint("cuvee_cuda.route: cuda").contains("line 1"));
    }

    #[test]
    fn the_working_directory_cannot_name_a_library() {
        let (settings, complaints) = read(b"cuvee_cuda.cuda_library = ./x.so", Origin::WorkingDirectory);
        assert_eq!(settings.cuda_library, None);
        assert!(complaints[0].contains("VK_LAYER_SETTINGS_PATH"));
    }

    #[test]
    fn the_manifest_declares_every_setting_with_its_default_and_values() {
        let manifest: serde_json::Value =
            serde_json::from_str(include_str!("../../manifest/VkLayer_cuvee.json")).unwrap();
        let declared = manifest["layer"]["features"]["settings"].as_array().unwrap();
        let text = |value: &serde_json::Value| value.as_str().unwrap().to_owned();
        let line =
            |setting: &serde_json::Value, value| format!("cuvee_cuda.{} = {}", text(&setting["key"]), text(value));
        let defaults = read(b"", Origin::Chosen);
        for setting in declared {
            assert_eq!(read(line(setting, &setting["default"]).as_bytes(), Origin::Chosen), defaults);
            for flag in setting["flags"].as_array().into_iter().flatten() {
                assert!(read(line(setting, &flag["key"]).as_bytes(), Origin::Chosen).1.is_empty(), "{flag}");
            }
        }
        let keys: Vec<_> = declared.iter().map(|setting| text(&setting["key"])).collect();
        assert!(read(b"cuvee_cuda.none = 0", Origin::Chosen).1[0].ends_with(&format!("are {}", keys.join(", "))));
    }
}
