//! Where settings come from: the environment, then `vk_layer_settings.txt`, then `VK_EXT_layer_settings`.

use std::{
    env,
    ffi::OsString,
    fs,
    path::{Path, PathBuf},
};

use encoding_rs::UTF_8;

const FILE_NAME: &str = "vk_layer_settings.txt";
/// By Vulkan's convention: the layer's name, without `VK_LAYER_`.
const FILE_PREFIX: &str = "cuvee_cuda.";

/// One value for one setting.
pub struct Given {
    /// In lower case, with no prefix.
    pub key: String,
    pub value: OsString,
    /// Names the setting as the person wrote it.
    pub label: String,
    pub origin: Origin,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    Environment,
    /// The program, or a file that the person has chosen.
    Chosen,
    /// A file that happens to be in the working directory, which anyone may have put there.
    WorkingDirectory,
}

pub fn environment() -> Vec<Given> {
    let given = |(name, value): (OsString, _)| {
        let label = name.into_string().ok()?;
        Some(Given { key: label.strip_prefix("CUVEE_")?.to_lowercase(), value, label, origin: Origin::Environment })
    };
    env::vars_os().filter_map(given).collect()
}

/// The file that `VK_LAYER_SETTINGS_PATH` names, the one in the working directory, and vkconfig's.
pub fn files(complaints: &mut Vec<String>) -> Vec<Given> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let named = variable("VK_LAYER_SETTINGS_PATH").map(|path| if path.is_dir() { path.join(FILE_NAME) } else { path });
    let data = variable("XDG_DATA_HOME").or_else(|| Some(variable("HOME")?.join(".local/share")));
    let places = [
        (named, Origin::Chosen),
        (Some(FILE_NAME.into()), Origin::WorkingDirectory),
        (data.map(|data| data.join("vulkan/settings.d").join(FILE_NAME)), Origin::Chosen),
    ];
    let mut given = Vec::new();
    for (path, origin) in
        places.into_iter().filter_map(|(path, origin)| Some((path.filter(|path| path.is_file())?, origin)))
    {
        match fs::read(&path) {
            Ok(bytes) => given.extend(parse(&bytes, &path, origin, complaints)),
            Err(error) => complaints.push(format!("{} cannot be read: {error}", path.display())),
        }
    }
    given
}

/// The lines for this layer. The last one comes first, so that it wins.
pub(super) fn parse(bytes: &[u8], path: &Path, origin: Origin, complaints: &mut Vec<String>) -> Vec<Given> {
    let text = decode(bytes).replace("\r\n", "\n");
    let mut given = Vec::new();
    for (line, number) in text.split(['\n', '\r']).zip(1..) {
        let line = line.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}' || c == '\0');
        let (name, value) = line.split_once('=').map_or((line, None), |(name, value)| (name, Some(value)));
        let name: String = name.split_whitespace().collect::<String>().to_lowercase();
        let Some(key) = name.strip_prefix(FILE_PREFIX) else { continue };
        let place = format!("line {number} of {}", path.display());
        match value {
            Some(value) => {
                let label = format!("{name}, on {place},");
                given.push(Given { key: key.to_owned(), value: plain_value(value).into(), label, origin });
            }
            None => complaints.push(format!("{place} must have the form `{FILE_PREFIX}SETTING = VALUE`")),
        }
    }
    given.reverse();
    given
}

/// Windows editors may save UTF-16.
fn decode(bytes: &[u8]) -> String {
    let (text, encoding, _) = UTF_8.decode(bytes);
    // A tool that knows only bytes may have added a line end or a NUL, which is half a unit.
    let has_half_unit = encoding != UTF_8 && bytes.len() % 2 == 1;
    text.strip_suffix(char::REPLACEMENT_CHARACTER).filter(|_| has_half_unit).unwrap_or(&text).to_owned()
}

/// A value without its quotes, or else without the comment after it.
fn plain_value(value: &str) -> &str {
    let value = value.trim();
    let quoted = ['"', '\''].into_iter().find_map(|quote| Some(value.strip_prefix(quote)?.split_once(quote)?.0));
    let comment =
        value.match_indices('#').map(|(at, _)| at).find(|&at| at == 0 || value[..at].ends_with(char::is_whitespace));
    quoted.unwrap_or_else(|| value[..comment.unwrap_or(value.len())].trim_end())
}
