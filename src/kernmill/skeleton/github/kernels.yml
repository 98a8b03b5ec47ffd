# Builds with no GPU, verifies and tunes those same bytes on a GPU, and publishes the result.
#
# Attach a self-hosted runner only to a private repository in which pull requests from forks run no
# workflows. A pull request runs its own copy of this file, so nothing written here can keep its
# code off your machine. In a public repository, this workflow only builds.
name: kernels
on: [push, pull_request]
permissions: {contents: read}
env: {KERNMILL_CACHE: .store}

jobs:
  build:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - uses: actions/setup-python@v6
        with: {python-version: "3.12", cache: pip}
      - uses: actions/cache@v4
        with: {path: .store, key: "kernmill-${{ github.sha }}", restore-keys: kernmill-}
      - run: pip install -r requirements.txt
      - run: kernmill report
      - run: kernmill pack
      - run: kernmill gc size=2G
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: build
          path: |
            generated/junit.xml
            generated/report.html
            generated/kit.pyz

  measure:
    needs: build
    if: github.event_name == 'push' && github.event.repository.private
    runs-on: [self-hosted, linux] # add your GPU runner's label
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - uses: actions/setup-python@v6
        with: {python-version: "3.12"}
      - uses: actions/download-artifact@v4
        with: {name: build, path: generated}
      - run: pip install numpy ml_dtypes # and what your references import
      - run: python generated/kit.pyz budget=10m
      - uses: actions/upload-artifact@v4
        with: {name: records, path: configs/tuned} # commit them, and later runs time only what is new

  publish:
    needs: measure
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - uses: actions/setup-python@v6
        with: {python-version: "3.12", cache: pip}
      - uses: actions/cache/restore@v4
        with: {path: .store, key: "kernmill-${{ github.sha }}"}
      - uses: actions/download-artifact@v4
        with: {name: records, path: configs/tuned}
      - run: pip install -r requirements.txt
      - run: kernmill report wheel require=device
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: release
          path: |
            generated/junit.xml
            generated/report.html
            generated/dist
