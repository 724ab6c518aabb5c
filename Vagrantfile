# A Debian 12 VM with netlab installed:
#   vagrant up && vagrant ssh -c 'sudo /vagrant/scripts/demo'
# For the web page, in the VM: sudo netlab ui --listen 0.0.0.0:8470
Vagrant.configure("2") do |config|
  config.vm.box = "debian/bookworm64"
  config.vm.hostname = "netlab"
  config.vm.synced_folder ".", "/vagrant", type: "rsync", rsync__exclude: [".git/", ".venv/"]
  config.vm.network "forwarded_port", guest: 8470, host: 8470, host_ip: "127.0.0.1"

  %w[libvirt virtualbox].each do |provider|
    config.vm.provider provider do |machine|
      machine.cpus = 2
      machine.memory = 2048
    end
  end

  config.vm.provision "shell", inline: "/vagrant/scripts/setup"
end
