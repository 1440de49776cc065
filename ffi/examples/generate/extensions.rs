//! The extensions that bring no way of passing a `VkDeviceMemory` down.

use std::collections::BTreeSet;

use anyhow::Result;
use roxmltree::{Document, Node};

pub fn without_memory(xml: &str) -> Result<String> {
    let document = Document::parse(xml)?;
    let tagged = |tag| document.descendants().filter(move |node| node.has_tag_name(tag));
    let mut naming = BTreeSet::from(["VkDeviceMemory"]);
    // A struct or a command names memory if any of its members or parameters does, and so does an alias of one.
    loop {
        let known = naming.len();
        for node in tagged("type").chain(tagged("command")) {
            let parts = node.children().filter(|part| part.has_tag_name("member") || part.has_tag_name("param"));
            let mut mentioned = parts.filter_map(|part| text_of(part, "type")).chain(node.attribute("alias"));
            if mentioned.any(|name| naming.contains(name)) {
                let proto = node.children().find(|child| child.has_tag_name("proto"));
                naming.extend(node.attribute("name").or_else(|| text_of(proto?, "name")));
            }
        }
        if naming.len() == known {
            break;
        }
    }
    let is_free = |extension: &Node| {
        extension.attribute("supported").is_some_and(|apis| apis.split(',').any(|api| api == "vulkan"))
            && !extension.descendants().filter_map(|node| node.attribute("name")).any(|name| naming.contains(name))
    };
    let names: BTreeSet<_> = tagged("extension").filter(is_free).filter_map(|node| node.attribute("name")).collect();
    Ok(format!(
        "/// The extensions that bring no command or struct with a `VkDeviceMemory`, sorted.\n\
         pub const WITHOUT_MEMORY: &[&str] = &{:?};",
        Vec::from_iter(names)
    ))
}

fn text_of<'a>(node: Node<'a, '_>, tag: &str) -> Option<&'a str> {
    node.children().find(|child| child.has_tag_name(tag))?.text()
}
