# Read by build.sh, in the folder that it has filled for the tarball.
name: tierd
arch: ${PACKAGE_ARCH}
platform: linux
version: ${PACKAGE_VERSION}
version_schema: none
section: net
maintainer: The tierd authors
description: Tiered storage for Apache Kafka
license: Apache-2.0
contents:
  - { dst: /opt/tierd, type: dir, file_info: { mode: 0755 } }
  - { dst: /usr/share/tierd, type: dir, file_info: { mode: 0755 } }
  - { dst: /usr/share/doc/tierd, type: dir, file_info: { mode: 0755 } }
  # The jar starts the tierd that lies beside it.
  - { src: tierd, dst: /opt/tierd/tierd }
  - { src: tierd-plugin.jar, dst: /opt/tierd/tierd-plugin.jar }
  - { src: /opt/tierd/tierd, dst: /usr/bin/tierd, type: symlink }
  - { src: tierd.service, dst: /usr/lib/systemd/system/tierd.service }
  - { src: alerts.yml, dst: /usr/share/tierd/alerts.yml }
  - { src: dashboard.json, dst: /usr/share/tierd/dashboard.json }
  - { src: LICENSE, dst: /usr/share/doc/tierd/LICENSE }
