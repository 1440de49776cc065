//! Opens what each column runs on: an instance and a device for each route, one without the layer, and CUDA itself.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::{env, fs, mem, thread};

use anyhow::{Context, Result, anyhow, bail, ensure};
use cuvee_client::ash::khr;
use cuvee_client::{Adapter, Api, Device, DeviceOptions, Instance, InstanceOptions, LAYER_NAME, vk};

use crate::direct::Cuda;
use crate::report::{Column, Machine};

#[derive(Clone, Copy)]
pub enum Subject<'a> {
    /// The device has a kernel-launch extension, unless it is the native one and the driver has none.
    Vulkan(Column, &'a Device),
    Direct(&'a Cuda),
    Interop(&'a Device, &'a Cuda),
}

impl Subject<'_> {
    pub fn column(self) -> Column {
        match self {
            Self::Vulkan(column, _) => column,
            Self::Direct(_) => Column::Direct,
            Self::Interop(..) => Column::Interop,
        }
    }
}

pub struct Rig {
    adapter: Adapter,
    index: usize,
    devices: BTreeMap<Column, Device>,
    cuda: Option<Cuda>,
    measures_direct: bool,
    absent: BTreeMap<Column, String>,
}

const ROUTE: &str = "CUVEE_ROUTE";

impl Rig {
    /// Opens the `native` column, and each other that is `wanted`.
    ///
    /// # Safety
    ///
    /// The process must have no other thread yet.
    pub unsafe fn open(choice: Option<&str>, wanted: impl Fn(Column) -> bool) -> Result<Self> {
        // SAFETY: the process has no other thread that could read the environment.
        unsafe { env::set_var(ROUTE, "auto") };
        let native = instance(Column::Native)?;
        let adapter = native.adapter(choice)?;
        ensure!(
            adapter.layer_status()?.is_none(),
            "the layer is on for every instance, so the driver cannot be measured without it; \
             remove it from VK_INSTANCE_LAYERS and VK_LOADER_LAYERS_ENABLE, and unset CUVEE_ENABLE"
        );
        let index = native.adapters()?.iter().position(|other| other.handle == adapter.handle).unwrap_or_default();
        let (devices, absent) = (BTreeMap::new(), BTreeMap::new());
        let mut rig = Self { adapter, index, devices, cuda: None, measures_direct: wanted(Column::Direct), absent };
        rig.add(Column::Native, Ok(rig.adapter.clone()));

        let routes: &[Column] =
            if rig.adapter.is_cpu() { &[Column::Cuda, Column::Soft] } else { &[Column::Inband, Column::Cuda] };
        for &column in [Column::Auto].iter().chain(routes).chain(&[Column::Shader]).filter(|&&column| wanted(column)) {
            // SAFETY: drivers have started threads by now, but the variable exists, and the C library replaces an
            // existing one by storing a single pointer and keeps the old text, so a reader sees one or the other.
            unsafe { env::set_var(ROUTE, column.to_string()) };
            rig.add(column, rig.through_layer(column));
        }

        if let Some(why) = rig.absent.get(&Column::Auto) {
            bail!("Cuvee does not run on {}: {why}", rig.adapter.name());
        }

        // Some workloads ask CUDA about their kernels, so it is opened even if it is no column.
        match guarded(|| Cuda::open(uuid(&rig.adapter))) {
            Ok(cuda) => rig.cuda = Some(cuda),
            Err(error) => {
                let columns = [Column::Direct, Column::Interop].into_iter().filter(|&column| wanted(column));
                rig.absent.extend(columns.map(|column| (column, format!("{error:#}"))));
            }
        }
        if rig.cuda.is_some() && wanted(Column::Interop) {
            rig.add(Column::Interop, Ok(rig.adapter.clone()));
        }
        Ok(rig)
    }

    fn through_layer(&self, column: Column) -> Result<Adapter> {
        let adapter = instance(column)?.adapter(Some(&self.index.to_string()))?;
        ensure!(uuid(&adapter) == uuid(&self.adapter), "the order of the devices changed");
        let status = adapter.layer_status()?.context("the layer does not report itself")?;
        match status.route {
            Some(route) if column == Column::Auto || route.to_string() == column.to_string() => Ok(adapter),
            Some(other) => bail!("the layer took the {other} route instead"),
            None => bail!("{}", status.detail),
        }
    }

    fn add(&mut self, column: Column, adapter: Result<Adapter>) {
        match adapter.and_then(|adapter| open(column, &adapter)) {
            Ok(device) => drop(self.devices.insert(column, device)),
            Err(error) => drop(self.absent.insert(column, format!("{error:#}"))),
        }
    }

    /// Replaces a device that is lost or stuck, so that later workloads can still run.
    pub fn reopen(&mut self, column: Column) {
        if let Some(device) = self.devices.remove(&column) {
            self.add(column, Ok(device.adapter().clone()));
            // Destroying it would wait for its work.
            mem::forget(device);
        }
    }

    pub fn subjects(&self) -> impl Iterator<Item = Subject<'_>> {
        let on_vulkan = self.devices.iter().map(|(&column, device)| match (column, &self.cuda) {
            (Column::Interop, Some(cuda)) => Subject::Interop(device, cuda),
            _ => Subject::Vulkan(column, device),
        });
        on_vulkan.chain(self.cuda.as_ref().filter(|_| self.measures_direct).map(Subject::Direct))
    }

    pub fn is_cpu(&self) -> bool {
        self.adapter.is_cpu()
    }

    pub fn device_index(&self) -> usize {
        self.index
    }

    pub fn cuda(&self) -> Option<&Cuda> {
        self.cuda.as_ref()
    }

    pub fn absent(&self) -> BTreeMap<Column, String> {
        self.absent.clone()
    }

    pub fn machine(&self) -> Machine {
        Machine {
            cuvee: env!("CARGO_PKG_VERSION").into(),
            device: self.adapter.name(),
            driver: self.adapter.driver().unwrap_or_default(),
            processor: proc_field("/proc/cpuinfo", "model name").unwrap_or_else(|_| env::consts::ARCH.into()),
            threads: thread::available_parallelism().map_or(1, usize::from),
            release_build: !cfg!(debug_assertions),
        }
    }
}

/// The layer takes its route from the environment, when the instance is made.
pub fn instance(column: Column) -> Result<Instance> {
    let layers = if column == Column::Native { Vec::new() } else { vec![LAYER_NAME.into()] };
    Instance::new(&InstanceOptions { layers, ..InstanceOptions::default() })
}

pub fn open(column: Column, adapter: &Adapter) -> Result<Device> {
    adapter.open(&match column {
        Column::Native => {
            let api = [Api::Nvx, Api::Nv].into_iter().find(|&api| adapter.offers_api(api));
            DeviceOptions { api, ..DeviceOptions::default() }
        }
        Column::Interop => DeviceOptions::default()
            .extension(khr::external_memory_fd::NAME)
            .extension(khr::external_semaphore_fd::NAME),
        _ => DeviceOptions::new(Api::Nv),
    })
}

fn uuid(adapter: &Adapter) -> [u8; 16] {
    adapter.query::<vk::PhysicalDeviceIDProperties<'_>>().device_uuid
}

/// The value of the first `name: value` line of a file.
pub fn proc_field(path: &str, name: &str) -> Result<String> {
    let text = fs::read_to_string(path).with_context(|| format!("cannot read {path}"))?;
    let field = text.lines().filter_map(|line| line.split_once(':')).find(|(key, _)| key.trim() == name);
    Ok(field.with_context(|| format!("{path} has no {name}"))?.1.trim().to_owned())
}

/// ash and cudarc panic when a driver lacks a function.
pub fn guarded<T>(action: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(action)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(anyhow!("{}", text.unwrap_or("a panic")))
    })
}
