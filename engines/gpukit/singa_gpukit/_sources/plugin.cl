// A plugin's own source follows. See GpuDevice.compile.
