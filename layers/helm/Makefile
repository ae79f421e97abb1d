# `sam build` runs this to make the layer that gives `render` its Helm. Keep the version the same as the sandbox's.

VERSION := v4.2.0
DOWNLOADS := https://get.helm.sh

# From the release's notes.
SHA256_amd64 := 97dbeb971be4ac4b27e3839976d9564c0fb35c6f3b1da89dd1e292d236af4096
SHA256_arm64 := 1f8de130dfbd04de64978e7b852a7a547be1404956a366608276d2520b678670

# Lambda's name for an architecture, then Helm's.
define install
	curl --fail --silent --show-error --location --output helm.tar.gz $(DOWNLOADS)/helm-$(VERSION)-linux-$(2).tar.gz
	test "$$(openssl dgst -sha256 -r helm.tar.gz | cut -d' ' -f1)" = $(SHA256_$(2))
	tar -xzOf helm.tar.gz linux-$(2)/helm > "$(ARTIFACTS_DIR)/bin/helm-$(1)"
	chmod 755 "$(ARTIFACTS_DIR)/bin/helm-$(1)"
endef

# The stack's architecture is chosen at deployment, after the build, so the layer holds both.
.PHONY: build-Helm
build-Helm:
	mkdir -p "$(ARTIFACTS_DIR)/bin"
	$(call install,x86_64,amd64)
	$(call install,aarch64,arm64)
