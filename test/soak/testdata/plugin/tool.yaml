name: plugin
run: {plugin: plugin.plugin}
limits: {timeout: 20s}
