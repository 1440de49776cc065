//! Where the program's buffers lie and what it calls them and its images, and the same of those it has just destroyed.

use std::{
    collections::{BTreeMap, VecDeque},
    ops::Range,
};

use ash::vk::{self, Handle, ObjectType};
use cuvee_check::{Access, ImageName, Kind, relation, relation_if_near};
use rustc_hash::FxHashMap;

/// How many destroyed ranges are remembered, and as many image handles.
const REMEMBERED: usize = 4096;

/// A buffer or an image view. Handles of different types may be equal.
type Key = (ObjectType, u64);

#[derive(Default)]
struct Object {
    name: Option<String>,
    size: u64,
    /// Where kernels reach it, while they may.
    start: Option<u64>,
    /// A buffer's memory, or a view's image.
    parent: u64,
    /// A view's textures and surfaces.
    handles: Vec<u32>,
}

struct Grave {
    range: Range<u64>,
    text: String,
}

#[derive(Default)]
pub struct Resources {
    objects: FxHashMap<Key, Object>,
    /// The end of each range, by its start. They may overlap.
    live: BTreeMap<(u64, Key), u64>,
    /// No range has been longer, which bounds a search.
    longest: u64,
    graves: VecDeque<Grave>,
    views: FxHashMap<u32, Key>,
    dead_handles: VecDeque<(u32, String)>,
}

fn key<T: Handle>(handle: T) -> Key {
    (T::TYPE, handle.as_raw())
}

impl Resources {
    pub fn add_buffer(&mut self, buffer: vk::Buffer, size: u64) {
        self.objects.insert(key(buffer), Object { size, ..Object::default() });
    }

    pub fn bind_buffer(&mut self, buffer: vk::Buffer, memory: vk::DeviceMemory, start: u64) {
        let Some(object) = self.objects.get_mut(&key(buffer)) else { return };
        object.parent = memory.as_raw();
        let size = object.size;
        self.place(key(buffer), start, size);
    }

    pub fn add_view(&mut self, view: vk::ImageView, image: vk::Image) {
        self.objects.insert(key(view), Object { parent: image.as_raw(), ..Object::default() });
    }

    /// The program has asked for a view's address, so kernels may use its bytes.
    pub fn place_view(&mut self, view: vk::ImageView, start: u64, size: u64) {
        self.place(key(view), start, size);
    }

    pub fn add_handle(&mut self, view: vk::ImageView, handle: u32) {
        if let Some(object) = self.objects.get_mut(&key(view))
            && self.views.insert(handle, key(view)).is_none()
        {
            object.handles.push(handle);
        }
    }

    fn place(&mut self, key: Key, start: u64, size: u64) {
        let Some(object) = self.objects.get_mut(&key) else { return };
        (object.start, object.size, self.longest) = (Some(start), size, self.longest.max(size));
        self.live.insert((start, key), start.saturating_add(size));
    }

    /// An empty name takes the old one away.
    pub fn set_name(&mut self, kind: ObjectType, handle: u64, name: String) {
        if matches!(kind, ObjectType::BUFFER | ObjectType::IMAGE | ObjectType::IMAGE_VIEW) {
            self.objects.entry((kind, handle)).or_default().name = Some(name).filter(|name| !name.is_empty());
        }
    }

    /// A buffer, an image or a view.
    pub fn remove(&mut self, handle: impl Handle) {
        let key = key(handle);
        self.bury(key, "which has been destroyed");
        for handle in self.objects.get_mut(&key).map(|object| std::mem::take(&mut object.handles)).unwrap_or_default() {
            self.views.remove(&handle);
            let text = format!("{}, whose view has been destroyed", self.name(key));
            remember(&mut self.dead_handles, (handle, text));
        }
        self.objects.remove(&key);
    }

    pub fn free_memory(&mut self, memory: vk::DeviceMemory, range: Range<u64>) {
        let inside = self.live.range((range.start, Key::default())..(range.end, Key::default())).map(|(at, _)| at.1);
        let is_bound = |key: &Key| key.0 == ObjectType::BUFFER && self.objects[key].parent == memory.as_raw();
        let buffers: Vec<_> = inside.filter(is_bound).collect();
        buffers.into_iter().for_each(|buffer| self.bury(buffer, "whose memory has been freed"));
    }

    fn bury(&mut self, key: Key, why: &str) {
        let Some(start) = self.objects.get_mut(&key).and_then(|object| object.start.take()) else { return };
        let Some(end) = self.live.remove(&(start, key)) else { return };
        let text = format!("{}, {why}", self.describe(key, start..end));
        remember(&mut self.graves, Grave { range: start..end, text });
    }

    fn name(&self, key: Key) -> String {
        let (own, object) =
            (|key| self.objects.get(&key).and_then(|object| object.name.as_ref()), self.objects.get(&key));
        let image = (ObjectType::IMAGE, object.map_or(0, |object| object.parent));
        match (key.0, own(key)) {
            (ObjectType::BUFFER, Some(name)) => format!("buffer `{name}`"),
            (ObjectType::BUFFER, None) => format!("buffer {:#x}", key.1),
            _ if let Some(name) = own(image) => format!("image `{name}`"),
            (_, Some(name)) => format!("image view `{name}`"),
            (_, None) => format!("image {:#x}", image.1),
        }
    }

    fn describe(&self, key: Key, range: Range<u64>) -> String {
        format!("{} ({} bytes at {:#x})", self.name(key), range.end - range.start, range.start)
    }

    /// The addresses of some of a buffer's bytes. A size that goes past its end stands for the rest.
    pub fn part_of(&self, buffer: vk::Buffer, offset: u64, size: u64) -> Option<Range<u64>> {
        let object = self.objects.get(&key(buffer))?;
        let [start, end] = [offset, offset.saturating_add(size)].map(|at| at.min(object.size));
        object.start.map(|base| base + start..base + end)
    }

    /// Those that start at or below an address and may reach it, the highest first.
    fn below(&self, address: u64) -> impl Iterator<Item = (Key, Range<u64>)> {
        let all = self.live.range(..(address.saturating_add(1), Key::default())).rev();
        all.map(|(&(start, key), &end)| (key, start..end)).take_while(move |it| address - it.1.start <= self.longest)
    }

    fn holding(&self, address: u64) -> impl Iterator<Item = (Key, Range<u64>)> {
        self.below(address).filter(move |(_, range)| range.contains(&address))
    }

    pub fn extent(&self, access: Access) -> Option<Range<u64>> {
        let has_owner = self.holding(access.origin).next().is_some();
        let candidates = self.holding(if has_owner { access.origin } else { access.address });
        candidates.map(|(_, range)| range).find(|range| access.is_within(range))
    }

    /// Such as "byte 8 of buffer `counts`".
    pub fn name_byte(&self, address: u64) -> String {
        match self.holding(address).min_by_key(|(_, range)| range.end - range.start) {
            Some((key, range)) => format!("byte {} of {}", address - range.start, self.name(key)),
            None => format!("the byte at address {address:#x}"),
        }
    }

    pub fn explain(&self, access: Access) -> Option<(Kind, String)> {
        let distance = |(_, range): &(Key, Range<u64>)| access.distance(range.start, range.end - range.start);
        if let Some((key, range)) = self.holding(access.origin).min_by_key(distance) {
            let relation = relation(access, range.start, range.end - range.start);
            let last = access.address.saturating_add(access.bytes.saturating_sub(1));
            let other = self.holding(access.address).chain(self.holding(last)).find(|(other, _)| *other != key);
            let into = other.map(|(other, _)| format!(", and lands in {}", self.name(other))).unwrap_or_default();
            return Some((Kind::Bounds, format!("it {relation} {}{into}", self.describe(key, range))));
        }
        let grave = |address: u64| self.graves.iter().rev().find(|grave| grave.range.contains(&address));
        if self.holding(access.address).next().is_none()
            && let Some(Grave { range, text }) = grave(access.origin).or_else(|| grave(access.address))
        {
            return Some((
                Kind::Freed,
                format!("it {} {text}", relation(access, range.start, range.end - range.start)),
            ));
        }
        let above = self.live.range((access.address, Key::default())..).next();
        let around = self.live.range(..(access.address, Key::default())).chain(above);
        let (key, range) = around.map(|(&(start, key), &end)| (key, start..end)).min_by_key(distance)?;
        let relation = relation_if_near(access, range.start, range.end - range.start)?;
        Some((Kind::Bounds, format!("it {relation} {}", self.describe(key, range))))
    }

    pub fn image(&self, handle: u32) -> Option<ImageName> {
        let live = self.views.get(&handle).map(|&view| ImageName { text: self.name(view), is_destroyed: false });
        live.or_else(|| {
            let (_, text) = self.dead_handles.iter().rfind(|(dead, _)| *dead == handle)?;
            Some(ImageName { text: text.clone(), is_destroyed: true })
        })
    }
}

fn remember<T>(list: &mut VecDeque<T>, item: T) {
    if list.len() == REMEMBERED {
        list.pop_front();
    }
    list.push_back(item);
}
